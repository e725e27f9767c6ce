// The terms of a softmax if SOFTMAX is set, and otherwise a layer norm (if CENTRED) or an RMS norm, of
// row-major F32 rows. Every row is shared (see teams.s), and its elements are dealt to the workers in turn,
// so any number of columns takes the same code.
//
// Slots for an element: in a softmax, 2 for the maximum and 6 for the term. In a layer norm, 1 for the sum,
// 4 for the squares and 5 to apply it. An RMS norm takes 2 for the squares and 4 to apply it.
//
// The operands may be anywhere. The 24 bytes after the source are readable.

// Arguments.
#define RESULT 0
#define SOURCE 1
#define ROWS 2
#define COLUMNS 3
#define SHARES 4
#define SCALAR 5                        // the softmax's scale, or the norm's epsilon
#define SUMS 6                          // of a softmax
#define SCALES 6                        // of a norm
#define BIASES 7

// The frame's scratch, in 8-byte words. The first three have 4 bytes for each worker.
#define FIRST_PARTS (FRAME_SCRATCH / 8)
#define SECOND_PARTS (FIRST_PARTS + 3)
#define SQUARES (SECOND_PARTS + 3)
#define MEAN (SQUARES + 3)
#define SCRATCH_BYTES (8 * (MEAN + 1) - FRAME_SCRATCH)

#define source m0
#define result m1
#define sums m2
#define scales m2
#define biases m3
#define own m4                          // 4 times the worker's number
#define at m5                           // the offset in the row of its next element
#define elements m6                     // how many it has of a row
#define count m7
#define turn m8
#define row_bytes m9

#define MEETINGS (1 + (SOFTMAX | CENTRED))

// Between these, `bundles` bundles run for each of the worker's elements. They take 6 more slots.
.macro for_elements bundles
    mov $at, $own
    mov $count, $elements
    long_repeat $count, $turn, \bundles
.endm
.macro end_for
    end_long_repeat $count, $turn
.endm

.macro meet part, parts, label
    st32 \part, $mvertex_base, $own, 2 * \parts
    exit_in_order $own
\label:
.endm

entry:
    save_arguments 8 - SOFTMAX, shared, SCRATCH_BYTES
    add $m2, $m4, -1
    resume_at shared, MEETINGS
    run_shared shared_again, MEETINGS
    return

shared_again:
    add $source, $source, $row_bytes
    add $result, $result, $row_bytes
    bri row
shared:
    worker_number $own
    worker_share $elements, SHARES, $own
    shl $own, $own, 2
    argument $row_bytes, COLUMNS
    shl $row_bytes, $row_bytes, 2
    argument $source, SOURCE
    argument $result, RESULT
    argument $m2, 6
.if !SOFTMAX
    argument $biases, BIASES
.endif
row:

.if SOFTMAX
    { argument $a7, SCALAR;                             or $a4, $azero, 0xff800000 }
    mov $a1, $a4
    for_elements 2
    { ld32step $a0, $source, $at+=, WORKERS;            f32max $a4, $a4, $a1 }
    { nop;                                              f32mul $a1, $a0, $a7 }
    end_for
    f32max $a4, $a4, $a1
    meet $a4, FIRST_PARTS, shared_1

    ld32 $a6, $mvertex_base, $mzero, 2 * FIRST_PARTS
    ld32 $a0, $mvertex_base, $mzero, 2 * FIRST_PARTS + 1
  .irp part, 2, 3, 4, 5
    { ld32 $a0, $mvertex_base, $mzero, 2 * FIRST_PARTS + \part;  f32max $a6, $a6, $a0 }
  .endr
    { argument $a7, SCALAR;                             f32max $a6, $a6, $a0 }
    { ld32 $a0, $source, $own, 0;                       zero $a4 }
    for_elements 4
    { ld32 $a0, $source, $at, WORKERS;                  f32mul $a1, $a0, $a7 }
    { nop;                                              f32sub $a1, $a1, $a6 }
    { nop;                                              f32exp $a1, $a1 }
    { st32step $a1, $result, $at+=, WORKERS;            f32add $a4, $a4, $a1 }
    end_for
    meet $a4, SECOND_PARTS, shared_2

    brnz $own, 1f
    add_parts SECOND_PARTS
    st32step $a0, $mzero, $sums+=, 1
1:  exit

.else

// Set a0 to the mean of what the workers left at `parts`, given 1 / columns in a7.
.macro average parts
    add_parts \parts
    f32mul $a0, $a0, $a7
.endm

.macro set_reciprocal
    argument $a7, COLUMNS
    f32fromui32 $a7, $a7
    f32oox $a7, $a7
.endm

  .if CENTRED
    zero $a0:1
    for_elements 1
    { ld32step $a0, $source, $at+=, WORKERS;            f32add $a1, $a1, $a0 }
    end_for
    f32add $a1, $a1, $a0
    meet $a1, FIRST_PARTS, shared_1

    // The differences from this mean are summed too. That corrects it, so that a constant row gives 0.
    set_reciprocal
    average FIRST_PARTS
    { st32 $a0, $mvertex_base, $mzero, 2 * MEAN;        mov $a6, $a0 }
    { ld32 $a0, $source, $own, 0;                       zero $a4:5 }
    for_elements 4
    { ld32 $a0, $source, $at, WORKERS;                  f32sub $a1, $a0, $a6 }
    { add $at, $at, 4 * WORKERS;                        f32add $a4, $a4, $a1 }
    { nop;                                              f32mul $a1, $a1, $a1 }
    { nop;                                              f32add $a5, $a5, $a1 }
    end_for
    st32 $a4, $mvertex_base, $own, 2 * SECOND_PARTS
    meet $a5, SQUARES, shared_2

    set_reciprocal
    average SECOND_PARTS
    { ld32 $a6, $mvertex_base, $mzero, 2 * MEAN;        f32mul $a4, $a0, $a0 }
    f32add $a6, $a6, $a0
    average SQUARES
    f32sub $a0, $a0, $a4
    f32max $a0, $a0, $azero
  .else
    { ld32 $a0, $source, $own, 0;                       zero $a5 }
    for_elements 2
    { ld32 $a0, $source, $at, WORKERS;                  f32mul $a1, $a0, $a0 }
    { add $at, $at, 4 * WORKERS;                        f32add $a5, $a5, $a1 }
    end_for
    meet $a5, SQUARES, shared_1

    set_reciprocal
    average SQUARES
  .endif

    argument $a1, SCALAR
    f32add $a0, $a0, $a1
    { ld32 $a0, $source, $own, 0;                       f32oorx $a7, $a0 }
    for_elements 4 + CENTRED
  .if CENTRED
    { nop;                                              f32sub $a0, $a0, $a6 }
  .endif
    { ld32 $a2, $scales, $at, 0;                        f32mul $a1, $a0, $a7 }
    { ld32 $a2, $biases, $at, 0;                        f32mul $a1, $a1, $a2 }
    { ld32 $a0, $source, $at, WORKERS;                  f32add $a1, $a1, $a2 }
    { st32step $a1, $result, $at+=, WORKERS;            fnop }
    end_for
    exit_in_order $own
.endif
