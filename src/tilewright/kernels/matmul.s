// matmul(output, left, right, panels - 1, bands - 1, rows, split, scalar), in F16 or, if FP8 is set, in FP8
//
// A band is 16 columns of the output. For each band, and each panel of the inner axis, the supervisor loads
// 512 bytes of the right operand into the matrix unit and starts the workers. Each worker owns adjacent
// rows: split / 8 of them, and one more if its number is below split % 8. It keeps its pointers from one
// start to the next. With fewer than six rows, the spare workers repeat the last row in step with its
// owner, so they load the same sums and store the same results.
//
// A worker with m rows takes 4m + 12 slots for a panel. Each row is four steps of the matrix unit. A row's
// running sums enter in the four steps before it, and its results leave in the four after. So step i takes
// word i of the sums and word i - 4 of the left operand, and gives word i - 8 of the results. What leaves
// in the first eight steps is dropped, and what enters after the last row never leaves.
//
// All operands are 32-byte aligned. The output lies in region 1, in no element that the left operand
// touches. Sums are loaded 11 words ahead of the results that are stored, so the two are in different banks.
// The loads run up to 16 bytes past the left operand, and 56 past the output.

#define OUTPUT 0
#define LEFT 1
#define PANEL_WORDS 2
#define FEWEST_ROWS 3
#define LONGER_WORKERS 4
#define BOTH_SIDES_FP8 3

#define panels m7       // The supervisor's registers.
#define all_panels m5
#define bands m6
#define band_start m1   // Where the workers start for a band's first panel,
#define panel_start m3  // and for each of its others.

entry:
    add $m0, $m11, -FRAME_SCRATCH
    add $m3, $m3, 8
    shl $m7, $m7, 2
  .if FP8
    shr $m9, $m9, 23
    setzi $m1, BOTH_SIDES_FP8
  .endif
    put $CCCSLOAD, $m4                  // It advances with each load.
    shr $m4, $m4, 19                    // 0 for region 0
    st32 $m2, $m0, $mzero, OUTPUT
    st32 $m3, $m0, $mzero, LEFT
    st32 $m7, $m0, $mzero, PANEL_WORDS
    and $m2, $m8, 7
    shr $m8, $m8, 3
  .if FP8
    add $m9, $m9, -127                  // the scalar's exponent
    put $FP_INFMT, $m1
    put $FP_ISCL, $m9
  .else
    put $FP_INFMT, $mzero
    put $FP_ISCL, $mzero
  .endif
    st32 $m8, $m0, $mzero, FEWEST_ROWS
    st32 $m2, $m0, $mzero, LONGER_WORKERS
    setzi $band_start, begin
    brz $m4, from_region0

// Load a panel, `width` weight registers at a time. Each of its 16 columns fills four, and the matrix unit
// wants them in this order.
.macro load_weights width
  .irp first, 0, 4, 32, 36, 8, 12, 40, 44, 16, 20, 48, 52, 24, 28, 56, 60
    .if \width == 2
    ld128putcs \first
    ld128putcs \first + 2
    .else
    ld64putcs \first
    ld64putcs \first + 1
    ld64putcs \first + 2
    ld64putcs \first + 3
    .endif
  .endr
  .if \width == 1
    nop
  .endif
.endm

// The jump to the next panel comes before its sync, so it costs nothing if a worker with fewer rows has
// already ended. The nops, here and above, keep every start at the same place in the workers' turn, which
// makes the time of a panel a constant.
.macro run_bands width
1:  sync 2
    mov $panels, $all_panels
    mov $m4, $band_start
    setzi $band_start, first_panel
    setzi $panel_start, later_panel
    nop
    nop
    load_weights \width
    runall $m4, $m0, 0
    brnzdec $panels, 2f
    brnzdec $bands, 1b
    sync 2
    return
2:  sync 2
    load_weights \width
    runall $panel_start, $m0, 0
    brnzdec $panels, 2b
    brnzdec $bands, 1b
    sync 2
    return
.endm

    run_bands 2
from_region0:
    run_bands 1

#define output m0       // A worker's registers. Its first row in this band.
#define ahead m1        // Word 6 of that.
#define left m2         // Word 1 of its first row in this panel,
#define first_left m3   // and in the first panel.
#define later_rows m4
#define panel_words m5
#define back m6         // -8
#define band_bytes m7
#define pointers m8:9   // The left operand, the sums and the results.

// Even steps load a word of the left operand (x) and one of the sums (y) into quad A, and odd steps into
// quad B. Each step's result takes the place of its x.
#define A a0:3
#define Ax a0:1
#define Ay a2:3
#define B a4:7
#define Bx a4:5
#define By a6:7

.macro amp result, x, y, phase
  .if FP8
    f8v8hihov4amp \result, \x, \y, \phase
  .else
    f16v4hihov4amp \result, \x, \y, \phase
  .endif
.endm
#define P0 TAMP_F16V4_E4_P0
#define P1 TAMP_F16V4_E4_P1
#define P2 TAMP_F16V4_E4_P2
#define P3 TAMP_F16V4_E4_P3

// Steps 4 and up. Step 4 takes its sums from `y4`, and the later ones from `even` and `odd`.
.macro multiply_rows y4, even, odd
    { ld2x64pace $Ax, $Ay, $pointers+=, $mzero, 0;  amp $azeros, $Ax, \y4, P0 }
    { ld2x64pace $Bx, $By, $pointers+=, $mzero, 0;  amp $azeros, $Ax, \odd, P1 }
    { ld2x64pace $Ax, $Ay, $pointers+=, $mzero, 0;  amp $azeros, $Bx, \even, P2 }
    { ld2x64pace $Bx, $By, $pointers+=, $mzero, 0;  amp $azeros, $Ax, \odd, P3 }
    { ld2x64pace $Ax, $Ay, $pointers+=, $mzero, 0;  amp $Bx, $Bx, \even, P0 }
    repeat $later_rows, 4
    { ld2xst64pace $B, $Bx, $pointers+=, $mzero, 0; amp $Ax, $Ax, \odd, P1 }
    { ld2xst64pace $A, $Ax, $pointers+=, $mzero, 0; amp $Bx, $Bx, \even, P2 }
    { ld2xst64pace $B, $Bx, $pointers+=, $mzero, 0; amp $Ax, $Ax, \odd, P3 }
    { ld2xst64pace $A, $Ax, $pointers+=, $mzero, 0; amp $Bx, $Bx, \even, P0 }
    { st64pace $Bx, $pointers+=, $mzero, 0;         amp $Ax, $azeros, $azeros, P1 }
    { st64pace $Ax, $pointers+=, $mzero, 0;         amp $Bx, $azeros, $azeros, P2 }
    { st64pace $Bx, $pointers+=, $mzero, 0;         amp $Ax, $azeros, $azeros, P3 }
    st64pace $Ax, $pointers+=, $mzero, 0
    exit
.endm

begin:
    worker_number $m8
    argument $later_rows, FEWEST_ROWS
    argument $m9, LONGER_WORKERS
    mul $m10, $m8, $later_rows
    cmpult $m11, $m8, $m9
    min $m8, $m8, $m9
    add $m10, $m10, $m8
    shl $m10, $m10, 5                   // the offset of its first row
    add $later_rows, $later_rows, $m11
    add $later_rows, $later_rows, -1
    max $later_rows, $later_rows, $mzero    // A spare worker has one row too.
    argument $output, OUTPUT
    argument $first_left, LEFT
    argument $panel_words, PANEL_WORDS
    add $output, $output, $m10
    add $ahead, $output, 48
    add $first_left, $first_left, $m10
    shl $band_bytes, $panel_words, 3
    { add $back, $mzero, -8;                        setzi $a0, CLEAR_ACCUMULATORS }
    { bri 1f;                                       uput $FP_CLR, $a0 }

// The sums start at zero, so clearing the matrix unit takes the place of steps 0 to 3.
first_panel:
    { add $output, $output, $band_bytes;            setzi $a0, CLEAR_ACCUMULATORS }
    { add $ahead, $ahead, $band_bytes;              uput $FP_CLR, $a0 }
1:  mov $left, $first_left
    tapack $pointers, $left, $ahead, $output
    ld64step $Ax, $back, $left+=, $panel_words
    multiply_rows $azeros, $azeros, $azeros

later_panel:
    ld128 $B, $output, $mzero, 0
    { ld128 $A, $output, $mzero, 1;                 amp $azeros, $azeros, $Bx, P0 }
    { tapack $pointers, $left, $ahead, $output;     amp $azeros, $azeros, $By, P1 }
    { ld128 $B, $output, $mzero, 2;                 amp $azeros, $azeros, $Ax, P2 }
    { ld64step $Ax, $back, $left+=, $panel_words;   amp $azeros, $azeros, $Ay, P3 }
    multiply_rows $Bx, $Ay, $By
