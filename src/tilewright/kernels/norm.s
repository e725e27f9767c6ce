// Layer norm and RMS norm of row-major F16 rows, with statistics in F32. Four symbols choose the kernel:
//
//     CENTRED    a layer norm. Otherwise it is an RMS norm, whose mean is taken as 0
//     MEASURES   it takes each row's mean and variance. Otherwise it combines those of the row's parts
//     APPLIES    it normalises the row. Otherwise it stores the mean and the variance
//     ADDS       the row is the sum of two operands, rounded to F16
//
// The mean is split into its nearest F16 and a small remainder. The variance is taken about the first and
// corrected by the second, so a large mean costs no accuracy. (x - mean) / deviation is worked out in the
// accumulators, in F32, and rounded once. Its factor, its product with a scale, and its sum with a bias
// are F16.
//
// Slots for 4 values: 1 to sum them (3 with ADDS, which keeps the sum in the result), 1.5 to centre and
// square them (1 in an RMS norm), and 4 to apply the norm. A row is solo, shared or ragged (see teams.s).
// A shared row's words are dealt to the workers in turn. A ragged row is one whose columns 4 does not
// divide. It is measured an element at a time, and normalised in pairs.
//
// The operands are 8-byte aligned, and may be anywhere. If it APPLIES, the 96 bytes after the source, or
// with ADDS after the result, are readable. With ADDS, so are the 48 after the source.

// Arguments. A kernel that only measures has the first four.
#define RESULT 0
#define SOURCE 1
#define PLAN 2
#define COLUMNS 3                       // without MEASURES: 4,096 times that, plus the number of parts
#define SCALES 4
#define BIASES 5
#define EPSILON 6
#define EXTRA 7                         // the second operand with ADDS, or the parts' moments

// The frame's scratch, in 8-byte words. What all the workers know, they all store.
#define SUMS (FRAME_SCRATCH / 8)        // a word of 4 bytes for each worker
#define SQUARES (SUMS + 3)              // the same
#define DIVISOR (SQUARES + 3)           // the number of columns, or of parts, in F32; and its reciprocal
#define CENTRE (DIVISOR + 1)
#define SCRATCH_BYTES (8 * (CENTRE + 1) - FRAME_SCRATCH)

#define source m0
#define result m1
#define scales m2
#define biases m3
#define extra m4
#define first m5                        // the offset in a row of the worker's first element
#define at m6                           // and of its next
#define words m7                        // how many it has of a row
#define row_bytes m8
#define spare m9
#define left m10                        // solo: the rows after this one
#define own m10                         // otherwise: 4 times the worker's number
#define other m11

#define centre a6:7
#define minus_mean a6                   // in F16, in both halves
#define remainder a7                    // in F32. The two add up to minus the mean

// Where the row is once it has been summed.
.if ADDS
    .set values, $result
.else
    .set values, $source
.endif

#define SOLO 0
#define SHARED 1
#define IN_PAIRS 2
#define MEETINGS (MEASURES * (1 + CENTRED))

#define LEAST_VARIANCE 0x2f900000       // 2.6e-10, whose inverse root F16 can hold
#define SIXTH 21846                     // in 17 bits. It is exact up to 32,767

entry:
    save_arguments 4 + 3 * APPLIES + (ADDS | !MEASURES), shared, SCRATCH_BYTES
    run_rows $m4, MEETINGS

.macro load_arguments
  .if MEASURES
    argument $a0, COLUMNS
    { argument $row_bytes, COLUMNS;                     f32fromui32 $a0, $a0 }
    { shl $row_bytes, $row_bytes, 1;                    f32oox $a1, $a0 }
  .else
    argument $row_bytes, COLUMNS
    and $other, $row_bytes, 4095
    st32 $other, $mvertex_base, $mzero, 2 * CENTRE
    ld32 $a0, $mvertex_base, $mzero, 2 * CENTRE
    { shr $row_bytes, $row_bytes, 12;                   f32fromui32 $a0, $a0 }
    { shl $row_bytes, $row_bytes, 1;                    f32oox $a1, $a0 }
  .endif
    st64 $a0:1, $mvertex_base, $mzero, DIVISOR
    argument $source, SOURCE
    argument $result, RESULT
  .if APPLIES
    argument $scales, SCALES
    argument $biases, BIASES
  .endif
  .if ADDS | !MEASURES
    argument $extra, EXTRA
  .endif
.endm

// Move on by `rows` rows, a register or a number.
.macro advance rows
    mul $spare, $row_bytes, \rows
    add $source, $source, $spare
  .if APPLIES
    add $result, $result, $spare
  .endif
  .if ADDS
    add $extra, $extra, $spare
  .elseif !(MEASURES & APPLIES)
    setzi $spare, 8
    mul $spare, $spare, \rows
    .if MEASURES
    add $result, $result, $spare
    .else
    add $extra, $extra, $spare
    .endif
  .endif
.endm

// Statistics

// Turn the worker's part of a total, in a0, into the whole. The workers go on at `label`.
.macro total mode, parts, label
  .if \mode != SOLO
    st32 $a0, $mvertex_base, $own, 2 * \parts
    finish \mode
\label:
    add_parts \parts
  .endif
.endm

.macro finish mode
  .if \mode == IN_PAIRS
    exit_in_order $own
  .else
    exit
  .endif
.endm

// Sum the worker's words into the accumulators.
.macro sum_words step
    { mov $at, $first;                                  setzi $a0, CLEAR_ACCUMULATORS }
  .if ADDS
    { ld64 $a0:1, $source, $at, 0;                      uput $FP_CLR, $a0 }
    zero $a4:5
    repeat $words, 3
    { ld64 $a2:3, $extra, $at, 0;                       f16v4acc $a4:5 }
    { ld64 $a0:1, $source, $at, \step;                  f16v4add $a4:5, $a0:1, $a2:3 }
    { st64step $a4:5, $result, $at+=, \step;            fnop }
  .else
    uput $FP_CLR, $a0
    zero $a4:5
    repeat $words, 1
    { ld64step $a4:5, $source, $at+=, \step;            f16v4acc $a4:5 }
  .endif
    f16v4acc $a4:5
.endm

// Set a0 to the sum of the squares of the worker's words, less the mean. An odd word goes first.
.macro square_words step
    { mov $at, $first;                                  setzi $a0, CLEAR_ACCUMULATORS }
    { and $spare, $words, 1;                            uput $FP_CLR, $a0 }
    { shr $other, $words, 1;                            zero $a0:1 }
    { brz $spare, 1f;                                   zero $a2:3 }
    ld64step $a0:1, $values, $at+=, \step
  .if CENTRED
    f16v4add $a0:1, $minus_mean:BL, $a0:1
1:  repeat $other, 3
    { ld64step $a0:1, $values, $at+=, \step;            f16v8sqacc $a0:3 }
    { ld64step $a2:3, $values, $at+=, \step;            f16v4add $a0:1, $minus_mean:BL, $a0:1 }
    { nop;                                              f16v4add $a2:3, $minus_mean:BL, $a2:3 }
  .else
1:  repeat $other, 2
    { ld64step $a0:1, $values, $at+=, \step;            f16v8sqacc $a0:3 }
    { ld64step $a2:3, $values, $at+=, \step;            fnop }
  .endif
    f16v8sqacc $a0:3
    drain_sums 8
.endm

// Set a0 to the sum of the worker's elements of a ragged row, or of their `squares` less the mean.
.macro sum_elements squares
    { shr $at, $own, 1;                                 zero $a0 }
    cmpult $spare, $at, $row_bytes
    brz $spare, 2f
1:
  .if ADDS
    ldb16 $a3, $extra, $at, 0
  .endif
    ldb16step $a2, $source, $at+=, WORKERS
  .if ADDS
    f16v2add $a2, $a2, $a3
  .endif
  .if \squares & CENTRED
    f16v2add $a2, $minus_mean, $a2
  .endif
    { cmpult $spare, $at, $row_bytes;                   f16v2tof32 $a2:3, $a2 }
  .if \squares
    f32mul $a2, $a2, $a2
  .endif
    { brnz $spare, 1b;                                  f32add $a0, $a0, $a2 }
2:
.endm

// Set `centre` from the row's sum in a0. The remainder comes from the sum, so a constant row has none.
.macro split_mean
    { ld64 $a2:3, $mvertex_base, $mzero, DIVISOR;       f32sub $a0, $azero, $a0 }
    f32mul $a1, $a0, $a3
    f32tof16 $minus_mean, $a1
    f16v2tof32 $a4:5, $minus_mean
    f32mul $a4, $a4, $a2
    f32sub $a0, $a0, $a4
    f32mul $remainder, $a0, $a3
.endm

// Set `centre`, and a1 to the variance.
.macro measure mode, name, step
  .if \mode == IN_PAIRS
    .if CENTRED
    sum_elements 0
    .endif
  .elseif CENTRED | ADDS
    sum_words \step
    .if CENTRED
    drain_sums 4
    .endif
  .endif
  .if CENTRED
    total \mode, SUMS, \name\()_1
    split_mean
    st64 $centre, $mvertex_base, $mzero, CENTRE
  .endif
  .if \mode == IN_PAIRS
    sum_elements 1
  .else
    square_words \step
  .endif
  .if CENTRED
    total \mode, SQUARES, \name\()_2
    .if \mode != SOLO
    ld64 $centre, $mvertex_base, $mzero, CENTRE
    .endif
    { ld32 $a3, $mvertex_base, $mzero, 2 * DIVISOR + 1; f32mul $a2, $remainder, $remainder }
    f32mul $a1, $a0, $a3
    f32sub $a1, $a1, $a2
  .else
    total \mode, SQUARES, \name\()_1
    { ld32 $a3, $mvertex_base, $mzero, 2 * DIVISOR + 1; zero $centre }
    f32mul $a1, $a0, $a3
  .endif
.endm

// The same, from the moments of the row's parts. Their means are taken less the first part's.
.macro combine_moments
    argument $other, PLAN
    shr $other, $other, PLAN_ROWS_SHIFT
    mov $at, $extra
    ld64step $a0:1, $mzero, $at+=, $other
    { argument $spare, COLUMNS;                         mov $a6, $a0 }
    { and $spare, $spare, 4095;                         zero $a0 }
    { add $spare, $spare, -1;                           zero $a4:5 }
    repeat $spare, 4
    { ld64step $a0:1, $mzero, $at+=, $other;            f32v2add $a4:5, $a4:5, $a0:1 }
    { nop;                                              f32sub $a0, $a0, $a6 }
    { nop;                                              f32mul $a2, $a0, $a0 }
    { nop;                                              f32add $a1, $a1, $a2 }
    { ld32 $a3, $mvertex_base, $mzero, 2 * DIVISOR + 1; f32v2add $a0:1, $a4:5, $a0:1 }
    f32v2mul $a0:1, $a3:B, $a0:1
    f32mul $a2, $a0, $a0
    f32sub $a1, $a1, $a2
    f32add $a0, $a0, $a6
    f32sub $a0, $azero, $a0
    f32tof16 $minus_mean, $a0
    f16v2tof32 $a2:3, $minus_mean
    f32sub $remainder, $a0, $a2
.endm

// Normalising

// From `centre` and the variance in a1, make f16v4mix of a value and a4:5, followed by f16v4acc of a6:7,
// give the value less the mean, over the deviation.
.macro set_factors
    { argument $a0, EPSILON;                            or $a2, $azero, LEAST_VARIANCE }
    f32add $a1, $a1, $a0
    f32max $a1, $a1, $a2
    f32oorx $a1, $a1
    f32tof16 $a0, $a1
    uput $TAS, $a0
    mov $a4, $minus_mean
    mov $a5, $minus_mean
    f32mul $a1, $a1, $remainder
    f32tof16 $a6, $a1
    { mov $at, $first;                                  mov $a7, $a6 }
    clear_accumulators $a0
.endm

// Each step starts one word in the accumulators, and finishes the one before. What it starts after the
// last word is never read.
.macro apply_to_words step
    ld64 $a0:1, $values, $at, 0
    { ld64 $a0:1, $values, $at, \step;                  f16v4mix $a2:3, $a0:1, $a4:5 }
    f16v4acc $a6:7
    repeat $words, 4
    { ld64 $a2:3, $scales, $at, 0;                      f16v4mix $a0:1, $a0:1, $a4:5 }
    { ld64 $a2:3, $biases, $at, 0;                      f16v4mul $a0:1, $a0:1, $a2:3 }
    { ld64 $a0:1, $values, $at, 2 * \step;              f16v4add $a2:3, $a0:1, $a2:3 }
    { st64step $a2:3, $result, $at+=, \step;            f16v4acc $a6:7 }
.endm

// Normalise the two values in a0, whose first is at `at`. The second's column is `next` after it.
.macro apply_to_pair next
    { ldb16 $a2, $scales, $at, 0;                       mov $a1, $a0 }
    { ldb16 $a3, $scales, $at, \next;                   f16v4mix $a0:1, $a0:1, $a4:5 }
    { ldb16 $a3, $biases, $at, 0;                       sort4x16lo $a2, $a2, $a3 }
    f16v4acc $a6:7
    f16v4gacc $a0:1
    { ldb16 $a1, $biases, $at, \next;                   f16v2mul $a0, $a0, $a2 }
    sort4x16lo $a3, $a3, $a1
    f16v2add $a0, $a0, $a3
.endm

.macro load_values load
    \load $a0, $source, $at, 0
  .if ADDS
    \load $a1, $extra, $at, 0
    f16v2add $a0, $a0, $a1
  .endif
.endm

// The chip stores whole words of two elements. A row with an odd number has one element left over, at its
// start or at its end. Worker 0 takes that one.
.macro apply_to_pairs
    and $words, $result, 2
    add $at, $words, $own
    add $other, $row_bytes, -2
    cmpult $spare, $at, $other
    brz $spare, 2f
1:  load_values ld32
    apply_to_pair 1
    st32step $a0, $result, $at+=, WORKERS
    cmpult $spare, $at, $other
    brnz $spare, 1b
2:  brnz $own, 4f
    and $spare, $row_bytes, 2
    brz $spare, 4f
    cmpeq $at, $words, 0
    mul $at, $at, $other
    load_values ldb16
    apply_to_pair 0
    add $at, $at, $result
    store_half $a0, $a1, $at, $spare
4:
.endm

// One row

.macro one_row mode, name, step
  .if MEASURES
    measure \mode, \name, \step
  .else
    combine_moments
  .endif
  .if !APPLIES
    f16v2tof32 $a2:3, $minus_mean
    f32add $a0, $a2, $remainder
    f32sub $a0, $azero, $a0
    st64 $a0:1, $result, $mzero, 0
  .elseif \mode == IN_PAIRS
    set_factors
    apply_to_pairs
  .else
    set_factors
    apply_to_words \step
  .endif
.endm

solo:
    worker_number $first
    load_arguments
    first_solo_row $first, $left, $spare, PLAN, done
    advance $first
    zero $first
    shr $words, $row_bytes, 3
solo_row:
    one_row SOLO, solo, 1
    advance WORKERS
    add $left, $left, -WORKERS
    brpos $left, solo_row
done:
    exit

shared_again:
    advance 1
    bri shared_row
shared:
    worker_number $first
    load_arguments
    shl $own, $first, 2
    shl $first, $first, 3
    sub $words, $row_bytes, $first
    add $words, $words, 8 * (WORKERS - 1)
    mul $words, $words, SIXTH
    shr $words, $words, 17 + 3
shared_row:
    one_row SHARED, shared, WORKERS
    exit

ragged_again:
    advance 1
    bri ragged_row
ragged:
    worker_number $first
    load_arguments
    shl $own, $first, 2
ragged_row:
    one_row IN_PAIRS, ragged, 1
    exit_in_order $own
