// The sum, maximum or minimum of each row, times a scalar. FOLD is `add`, `max` or `min`, and HALVES is set
// if the type is F16. A sum is kept in F32.
//
// Each worker takes a block of adjacent rows. In F16 a block has an even number, so that no two workers
// store to one word. A row may start anywhere. It is read as a fixed number of aligned 8-byte words, with a
// fixed number of single elements around them, so every row takes the same time.
//
// Slots: 1 for each word, and 1 for each single element (2 in a sum of F16).
//
// The operands are 8-byte aligned, and may be anywhere. Nothing is read beyond them.

// Arguments.
#define RESULT 0
#define SOURCE 1
#define SCALE 2
#define ROWS 3
#define BLOCK 4                         // rows for each worker
#define WORDS 5                         // of each row
#define SINGLES 6                       // its other elements

#define result m0
#define source m1
#define left m2                         // the rows after this one
#define words m3
#define singles m4
#define count m5
#define after m6                        // the single elements after this row's words
#define spare m7

#define word a0:1                       // each is folded in while the next is loaded
#define single a2
#define of_words a4:5                   // except in a sum of F16, which is in the accumulators
#define of_singles a6
#define scale a7

#define SIZE_SHIFT (2 - HALVES)         // of the bytes in an element
#define PASTE(one, two) one ## two
#define JOIN(one, two) PASTE(one, two)

.macro fold_singles count
  .if !HALVES
    repeat \count, 1
    { ld32step $single, $mzero, $source+=, 1;           JOIN(f32, FOLD) $of_singles, $of_singles, $single }
  .elseif SUMS
    repeat \count, 2
    { ldb16step $single, $mzero, $source+=, 1;          f32add $of_singles, $of_singles, $single }
    { nop;                                              f16v2tof32 $a2:3, $single }
  .else
    repeat \count, 1
    { ldb16step $single, $mzero, $source+=, 1;          JOIN(f16v2, FOLD) $of_singles, $of_singles, $single }
  .endif
.endm

.macro fold_word
  .if !HALVES
    JOIN(f32v2, FOLD) $of_words, $of_words, $word
  .elseif SUMS
    f16v4acc $word
  .else
    JOIN(f16v4, FOLD) $of_words, $of_words, $word
  .endif
.endm

entry:
    save_arguments 7, worker
    run_workers
    return

worker:
    worker_number $spare
    argument $count, BLOCK
    mul $spare, $spare, $count
    argument $left, ROWS
    sub $left, $left, $spare
    min $left, $left, $count
    add $left, $left, -1
    brneg $left, done
    argument $words, WORDS
    argument $singles, SINGLES
    shl $after, $words, 3 - SIZE_SHIFT
    add $after, $after, $singles
    shl $spare, $spare, SIZE_SHIFT
    mul $after, $after, $spare
    argument $source, SOURCE
    add $source, $source, $after
    { argument $result, RESULT;                         setzi $a0, CLEAR_ACCUMULATORS }
    { add $result, $result, $spare;                     uput $FP_CLR, $a0 }
    argument $scale, SCALE

row:
    { sub $count, $mzero, $source;                      setzi $a0, IDENTITY & 0xfffff }
    { and $count, $count, 7;                            or $a0, $a0, IDENTITY & 0xfff00000 }
    { shr $count, $count, SIZE_SHIFT;                   mov $a1, $a0 }
    { min $count, $count, $singles;                     mov $of_words, $word }
    { sub $after, $singles, $count;                     mov $single, $a0 }
    mov $of_singles, $a0
    fold_singles $count
    mov $count, $words
    long_repeat $count, $spare, 1
    { ld64step $word, $mzero, $source+=, 1;             fold_word }
    end_long_repeat $count, $spare
    fold_singles $after
    { mov $count, $result;                              fold_word }

.if !HALVES
    JOIN(f32, FOLD) $a6, $a6, $single
    JOIN(f32, FOLD) $a4, $a4, $a5
    JOIN(f32, FOLD) $a0, $a4, $a6
.elseif SUMS
    f32add $a6, $a6, $single
    drain_sums 4
    f32add $a0, $a0, $a6
.else
    JOIN(f16v2, FOLD) $a6, $a6, $single
    JOIN(f16v2, FOLD) $a4, $a4, $a5
    JOIN(f16v2, FOLD) $a4, $a4, $a6
    f16v2tof32 $a0:1, $a4
    JOIN(f32, FOLD) $a0, $a0, $a1
.endif
    { add $result, $result, 1 << SIZE_SHIFT;            f32mul $a0, $a0, $scale }
.if HALVES
    f32tof16 $a0, $a0
    store_half $a0, $a1, $count, $spare
.else
    st32 $a0, $count, $mzero, 0
.endif
    brnzdec $left, row
done:
    exit
