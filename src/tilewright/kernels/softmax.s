// The terms of a softmax, exp(s (x - max x)), and each row's sum of them in F32. With FP8 set, the terms
// are stored as FP8, but summed before that rounding.
//
// The source is in left order: a row has 32 bytes in each panel of 16 columns. A worker takes a run of
// panels of a row: all of them if the row is solo, or a sixth if it is shared (see teams.s). The last panel
// may hold padding. Its owner copies it to the frame with minus infinity added there, which keeps the
// padding out of the maximum and makes its terms zero. Runs are counted from the end of the row, so that
// owner is worker 5, which is always the last to finish.
//
// Slots for a panel: 4 to find the maximum; then 4 to subtract it, 16 for exp, and 2 to sum. A scale other
// than 1 adds 4, and FP8 adds 2.
//
// The operands are 8-byte aligned, and may be anywhere. The source's padding is zero, and s is positive.
// A difference that overflows, as a mask of -65504 may, saturates and gives the term 0.

// Arguments.
#define TERMS 0
#define SOURCE 1
#define SUMS 2
#define SCALE 3                         // s in F16, or 0 if s is 1
#define PLAN 4
#define FULL_PANELS 5                   // all but the last
#define RUN 6                           // the most panels that a worker takes of a shared row
#define LAST_BYTES 7                    // of a row's columns in the last panel: from 2 to 32

// The frame's scratch, in 8-byte words.
#define MAXIMA (FRAME_SCRATCH / 8)      // a word of 4 bytes for each worker
#define PARTS (MAXIMA + 3)              // the same, for their sums
#define SAVED (PARTS + 3)               // from_step and panels, while the last panel is done
#define LAST_PANELS (SAVED + 1)         // 32 bytes for each worker
#define MASK (LAST_PANELS + 4 * WORKERS)  // what is added to a last panel, and a word to spare
#define SCRATCH_BYTES (8 * (MASK + 5) - FRAME_SCRATCH)

#define from m0
#define to m1
#define source m2                       // the start of the worker's run in this row
#define terms m3                        // the same in the terms, as an offset from `base`
#define sums m4
#define panels m5                       // the full ones in the run
#define from_step m6                    // words from the end of a row's panel to the start of its next
#define base m7                         // the address of all the terms
#define link m8
#define spare m9
#define last_panel m10                  // the address of the copy, or 0 if the worker has no last panel
#define left m11                        // solo: the rows after this one
#define own m11                         // shared: 4 times the worker's number

#define greatest a4:5
#define ahead a4:5                      // the next four values, less the maximum
#define minus_max a6
#define scale a7

#define MINUS_INFINITY 0xfc00
#define FORMAT_143 2

entry:
    save_arguments 8, shared, SCRATCH_BYTES

    // The mask is all minus infinity. Then the word of the last column gets a zero in its low half, and
    // the eight words before the first with any padding get zeros. Those may spill into LAST_PANELS.
    add $m4, $m9, -2
    andc $m5, $m9, 3
    or $m2, $mzero, MINUS_INFINITY << 16
    setzi $m3, MINUS_INFINITY
    andc $m4, $m4, 3
    or $m3, $m3, $m2
.irp word, 1, 2, 3, 4, 5, 6, 7
    st32 $m3, $m0, $mzero, 2 * MASK + \word
.endr
    st32 $m2, $m0, $m4, 2 * MASK
.irp word, 1, 2, 3, 4, 5, 6, 7, 8
    st32 $mzero, $m0, $m5, 2 * MASK - \word
.endr
    run_rows $m6, 2, ragged=0

// Point at the worker's run, which starts at panel `from` of row `to`.
.macro find_run
    argument $from_step, PLAN
    shr $from_step, $from_step, PLAN_ROWS_SHIFT
    argument $sums, SUMS
    shl $spare, $to, 2
    add $sums, $sums, $spare
    argument $source, SOURCE
    argument $base, TERMS
    mul $terms, $from, $from_step
    add $terms, $terms, $to
    shl $terms, $terms, 5
    add $source, $source, $terms
  .if FP8
    // Two panels of the source make one of the terms.
    shr $terms, $from, 1
    mul $terms, $terms, $from_step
    add $terms, $terms, $to
    shl $terms, $terms, 5
    and $spare, $from, 1
    shl $spare, $spare, 4
    add $terms, $terms, $spare
  .endif
    shl $from_step, $from_step, 2
    add $from_step, $from_step, -3
    st32 $from_step, $mvertex_base, $mzero, 2 * SAVED
.endm

// Set `last_panel` to the worker's place for a copy, given its number.
.macro place_last_panel number
    shl $last_panel, \number, 5
    add $last_panel, $last_panel, $mvertex_base
    add $last_panel, $last_panel, 8 * LAST_PANELS
.endm

.macro advance rows
    add $source, $source, 32 * \rows
    add $terms, $terms, 32 * \rows
.endm

// Store the terms of the worker's run, and set a0 to their sum. The row's maximum is in both halves of a4.
.macro exponentiate_run
  .if FP8
    setzi $a0, FORMAT_143
    uput $FP_NFMT, $a0
    setzi $a0, TERMS_EXPONENT
    uput $FP_SCL, $a0
  .endif
    { mov $from, $source;                               setzi $a0, CLEAR_ACCUMULATORS }
    { mov $to, $terms;                                  uput $FP_CLR, $a0 }
    { argument $scale, SCALE;                           f16v2sub $minus_max, $azero, $a4 }
    call $link, exponentiate
    brz $last_panel, 8f
    st32 $panels, $mvertex_base, $mzero, 2 * SAVED + 1
    mov $from, $last_panel
    add $from_step, $mzero, -3                          // so that the fetch ahead stays in the copy
    setzi $panels, 1
    call $link, exponentiate
    ld32 $from_step, $mvertex_base, $mzero, 2 * SAVED
    ld32 $panels, $mvertex_base, $mzero, 2 * SAVED + 1
  .if FP8
    // The other half of the terms' last panel, if there is one, is padding.
    and $spare, $to, 16
    brz $spare, 8f
    st64 $azeros, $base, $to, 0
    st64 $azeros, $base, $to, 1
  .endif
8:  drain_sums 8
.endm

solo:
    worker_number $to
    place_last_panel $to
    first_solo_row $to, $left, $spare, PLAN, done
    argument $panels, FULL_PANELS
    zero $from
    find_run
solo_row:
    call $link, find_maximum
    exponentiate_run
    st32step $a0, $mzero, $sums+=, WORKERS
    advance WORKERS
    add $left, $left, -WORKERS
    brpos $left, solo_row
done:
    exit

shared:
    // Worker w's run ends (5 - w) runs before the row's end, and does not start before the row's start.
    worker_number $own
    argument $link, RUN
    argument $base, FULL_PANELS
    add $spare, $own, 1 - WORKERS
    cmpeq $to, $spare, 0
    mul $spare, $spare, $link
    add $panels, $base, $spare
    add $panels, $panels, 1
    sub $from, $panels, $link
    max $from, $from, 0
    min $panels, $panels, $base
    sub $panels, $panels, $from
    max $panels, $panels, 0
    place_last_panel $own
    mul $last_panel, $last_panel, $to
    shl $own, $own, 2
    zero $to
    find_run
shared_again:
    call $link, find_maximum
    st32 $a4, $mvertex_base, $own, 2 * MAXIMA
    exit
shared_1:
    ld64 $greatest, $mvertex_base, $mzero, MAXIMA
    ld64 $a0:1, $mvertex_base, $mzero, MAXIMA + 1
    { ld64 $a0:1, $mvertex_base, $mzero, MAXIMA + 2;    f16v4max $greatest, $greatest, $a0:1 }
    f16v4max $greatest, $greatest, $a0:1
    f16v2max $a4, $a4, $a5
    exponentiate_run
    st32 $a0, $mvertex_base, $own, 2 * PARTS
    exit
shared_2:
    advance 1
    brz $last_panel, done
    add_parts PARTS
    st32step $a0, $mzero, $sums+=, 1
    exit

// Set both halves of a4 to the maximum of the worker's run, and copy its last panel.
find_maximum:
    { mov $from, $source;                               setzi $a4, MINUS_INFINITY }
    sort4x16lo $a4, $a4, $a4
    mov $a5, $a4
    mov $a0:1, $greatest
    repeat $panels, 4
    { ld64step $a0:1, $mzero, $from+=, 1;               f16v4max $greatest, $greatest, $a0:1 }
    { ld64step $a0:1, $mzero, $from+=, 1;               f16v4max $greatest, $greatest, $a0:1 }
    { ld64step $a0:1, $mzero, $from+=, 1;               f16v4max $greatest, $greatest, $a0:1 }
    { ld64step $a0:1, $mzero, $from+=, $from_step;      f16v4max $greatest, $greatest, $a0:1 }
    { brz $last_panel, 1f;                              f16v4max $greatest, $greatest, $a0:1 }
    ld64 $a0:1, $from, $mzero, 0
    ld64 $a2:3, $mvertex_base, $mzero, MASK
.irp word, 1, 2, 3
    { ld64 $a0:1, $from, $mzero, \word;                 f16v4add $a6:7, $a0:1, $a2:3 }
    ld64 $a2:3, $mvertex_base, $mzero, MASK + \word
    { st64 $a6:7, $last_panel, $mzero, \word - 1;       f16v4max $greatest, $greatest, $a6:7 }
.endr
    f16v4add $a6:7, $a0:1, $a2:3
    { st64 $a6:7, $last_panel, $mzero, 3;               f16v4max $greatest, $greatest, $a6:7 }
1:  f16v2max $a4, $a4, $a5
    roll16 $a5, $a4, $a4
    { br $link;                                         f16v2max $a4, $a4, $a5 }

// Half a panel: 11 slots, with 2 more if it is `scaled` and 1 more for FP8. It begins with its first four
// values in `ahead`, and leaves the next four there. Its pointers move on by `from_by` and `to_by` words.
//
// A row's panel of FP8 terms takes two of these pairs. So meanwhile, the first half of a pair sets `spare`
// to 16 times from_step if the pair fills that panel, or else to 0. The `second` makes that from_step or 1.
.macro half_panel scaled, second, from_by, to_by
  .if \scaled
    { nop;                                              f16v4mul $ahead, $scale:BL, $ahead }
  .endif
    { ld64step $a2:3, $mzero, $from+=, \from_by;        f16v2exp $a0, $a4 }
    { ld64step $ahead, $mzero, $from+=, 1;              f16v2exp $a1, $a5 }
    { nop;                                              f16v4add $a2:3, $minus_max:BL, $a2:3 }
  .if \scaled
    { nop;                                              f16v4mul $a2:3, $scale:BL, $a2:3 }
  .endif
  .if FP8
    .if \second
    { shr $spare, $spare, 4;                            f16v2exp $a2, $a2 }
    { or $spare, $spare, 1;                             f16v2exp $a3, $a3 }
    .else
    { and $spare, $to, 16;                              f16v2exp $a2, $a2 }
    { mul $spare, $spare, $from_step;                   f16v2exp $a3, $a3 }
    .endif
    { nop;                                              f16v8acc $a0:3 }
    { nop;                                              f16v8tof8 $a0:1, $a0:3 }
    { st64step $a0:1, $base, $to+=, \to_by;             f16v4add $ahead, $minus_max:BL, $ahead }
  .else
    { nop;                                              f16v2exp $a2, $a2 }
    { st64step $a0:1, $base, $to+=, 1;                  f16v2exp $a3, $a3 }
    { nop;                                              f16v8acc $a0:3 }
    { st64step $a2:3, $base, $to+=, \to_by;             f16v4add $ahead, $minus_max:BL, $ahead }
  .endif
.endm

.macro panel_loop scaled
    repeat $panels, 2 * (7 + 2 * \scaled + FP8)
    half_panel \scaled, 0, 1, 1
  .if FP8
    half_panel \scaled, 1, $from_step, $spare
  .else
    half_panel \scaled, 1, $from_step, $from_step
  .endif
    br $link
.endm

// Turn the `panels` at `from` into terms at `to`, and add them to the accumulators. Takes 5 slots besides
// the panels.
exponentiate:
    argument $spare, SCALE
    ld64step $ahead, $mzero, $from+=, 1
    { brz $spare, 1f;                                   f16v4add $ahead, $minus_max:BL, $ahead }
    panel_loop 1
1:  panel_loop 0
