// The sum, product, maximum or minimum of each row of integers, or whether any or all of a row of booleans
// hold. FOLD is the instruction that combines two. This follows row_blocks.s, with words of 4 bytes.
//
// Slots: 2 for each word, which is one integer or four booleans, and 2 for each single boolean.

#define value m8
#define of_words m9
#define of_singles m10

.macro fold_singles count
    repeat \count, 2
    { ldz8step $value, $mzero, $source+=, 1;            fnop }
    { FOLD $of_singles, $of_singles, $value;            fnop }
.endm

row:
    setzi $of_words, IDENTITY & 0xfffff
    or $of_words, $of_words, IDENTITY & 0xfff00000
.if BOOLEANS
    and $of_singles, $of_words, 1
    sub $count, $mzero, $source
    and $count, $count, 3
    min $count, $count, $singles
    sub $after, $singles, $count
    fold_singles $count
.endif
    mov $count, $words
    long_repeat $count, $spare, 2
    { ld32step $value, $mzero, $source+=, 1;            fnop }
    { FOLD $of_words, $of_words, $value;                fnop }
    end_long_repeat $count, $spare
.if BOOLEANS
    fold_singles $after
  .irp bits, 16, 8
    shr $value, $of_words, \bits
    FOLD $of_words, $of_words, $value
  .endr
    FOLD $of_words, $of_words, $of_singles

    // The chip stores whole words, so this changes one byte of the word that is there.
    and $count, $result, 3
    sub $after, $result, $count
    shl $count, $count, 3
    ld32 $value, $after, $mzero, 0
    shr $spare, $value, $count
    xor $spare, $spare, $of_words
    and $spare, $spare, 255
    shl $spare, $spare, $count
    xor $value, $value, $spare
    st32 $value, $after, $mzero, 0
    add $result, $result, 1
.else
    st32step $of_words, $mzero, $result+=, 1
.endif
    brnzdec $left, row
done:
    exit
