// The frame around a user's routine, which is the included file ROUTINE. The routine is for one worker, and
// ends by running off its last line. It may change any register. It starts with:
//
//     m0          the address of its result
//     m1 to m4    the addresses of its OPERANDS
//     m5          how many 8-byte words it has of each operand
//     m6          if BY_ROWS, the number of columns
//     m7          the address of SCRATCH bytes of its own
//
// The work is a number of *items*: rows if BY_ROWS, and otherwise words. The supervisor starts the workers
// again and again, and each time each takes one row, or one run of at most 4,095 words. The last VECTORS
// operands are one row each, which every row uses.
//
// Every operand is a whole number of words, and so is each of its rows. The compiler pads them.

// Arguments, after the result and the operands.
#define ITEMS (OPERANDS + 1)
#define RUN (OPERANDS + 2)              // not BY_ROWS: the words that a worker takes at a time
#define COLUMNS (OPERANDS + 2)          // BY_ROWS
#define RESULT_BYTES (OPERANDS + 3)     // BY_ROWS: of one row

#define DONE (FRAME_SCRATCH / 4)        // the word of the frame that counts the items that are finished
#define FIRST_SCRATCH (FRAME_SCRATCH + 8)

entry:
    save_arguments OPERANDS + 3 + BY_ROWS, .Lworker, 8 + WORKERS * SCRATCH
    ld32 $m4, $m0, $mzero, ITEMS
.if BY_ROWS
    setzi $m3, WORKERS
.else
    ld32 $m3, $m0, $mzero, RUN
    mul $m3, $m3, WORKERS
.endif
    zero $m2
.Lagain:
    st32 $m2, $m0, $mzero, DONE
    add $m2, $m2, $m3
    sub $m4, $m4, $m3
    run_workers
    add $m5, $m4, -1
    brpos $m5, .Lagain
    return

.Lworker:
    worker_number $m7
    argument $m8, DONE
    argument $m9, ITEMS
.if BY_ROWS
    add $m8, $m8, $m7                   // the row
    cmpult $m9, $m8, $m9
    brz $m9, .Ldone
    argument $m6, COLUMNS
    add $m5, $m6, LANES - 1
    shr $m5, $m5, LANES / 2
    argument $m9, RESULT_BYTES
    mul $m9, $m9, $m8
    mul $m8, $m8, $m5
    shl $m8, $m8, 3
    argument $m0, 0
    add $m0, $m0, $m9
.else
    argument $m5, RUN
    mul $m6, $m5, $m7
    add $m8, $m8, $m6                   // the first word
    sub $m9, $m9, $m8
    min $m5, $m5, $m9
    cmpslt $m9, $mzero, $m5
    brz $m9, .Ldone
    shl $m8, $m8, 3
    argument $m0, 0
    add $m0, $m0, $m8
.endif
.irp operand, 1, 2, 3, 4
  .if \operand <= OPERANDS
    argument $m\operand, \operand
  .endif
  .if \operand <= OPERANDS - VECTORS
    add $m\operand, $m\operand, $m8
  .endif
.endr
    mul $m7, $m7, SCRATCH
    add $m7, $m7, $mvertex_base
    add $m7, $m7, FIRST_SCRATCH

// The routine may use these names for itself.
#undef ITEMS
#undef RUN
#undef COLUMNS
#undef DONE
#include ROUTINE
.Ldone:
    exit
