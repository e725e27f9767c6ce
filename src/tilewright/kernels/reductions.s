// The sum, maximum or minimum of each row of floats, times a scalar. FOLD is `add`, `max` or `min`, and
// HALVES is set if the type is F16. A sum is kept in F32. This follows row_blocks.s, with words of 8 bytes.
//
// Slots: 1 for each word, and 1 for each single element (2 in a sum of F16).

#define word a0:1                       // each is folded in while the next is loaded
#define single a2
#define of_words a4:5                   // except in a sum of F16, which is in the accumulators
#define of_singles a6
#define scale a7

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
