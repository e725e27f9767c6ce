// cast_fp8_panels(result, source, scalar, rows, columns, pitch, half step, routine)
//
// The work is cut into halves of the result's panels, 16 columns wide, which both orders of the source keep
// together. In the source, `pitch` bytes lie between rows and `half step` bytes between halves.
//
// First come the whole halves. In a `wide` routine each worker takes every sixth half. In a `tall` one it
// takes every third row of every second half, and there are at least three rows. A row of a half takes:
//
//   plain   6 slots, and the half 7 more.
//   paced   2 slots, and the half 9 more. The source lies in region 1, in no element of the result's, and
//           a worker's rows are at most 513 words apart.
//
// Then comes the edge, whose rows the workers take in turn: a ragged half, which is staged, and a half of
// zeros, if the last panel needs them. If the source's rows are not 8-byte aligned, every half is staged.

#define ROWS 3
#define COLUMNS 4
#define PITCH 5
#define HALF_STEP 6
#define STAGE_BYTES 32

entry:
    save_cast_arguments 7, plain_wide, STAGE_BYTES * WORKERS, $m9
    run_workers
    return

#define result m0
#define source m1
#define rows m2         // That this worker takes of each half.
#define pitch m3        // From one of them to the next, in words.
#define source_step m4  // From one of this worker's halves to its next.
#define result_step m5
#define spare_columns m6    // Those after the half. It is negative if the half is not whole.
#define number m7
#define from m8
#define to m9
#define pointers m8:9
#define strides m10

// A row of a half is two quads of F16. Each one's codes take the place of its first pair.
#define A a0:3
#define B a4:7

.macro cast_rows_plain row_groups
    zero $from
    zero $to
    repeat $rows, 6
    { ld64 $a4:5, $source, $from, 2;                    fnop }
    { ld64 $a6:7, $source, $from, 3;                    fnop }
    { ld64 $a2:3, $source, $from, 1;                    f16v8tof8 $a4:5, $B }
    { ld64step $a0:1, $source, $from+=, $pitch;         fnop }
    { st64 $a4:5, $result, $to, 1;                      f16v8tof8 $a0:1, $A }
    { st64step $a0:1, $result, $to+=, 4 * \row_groups;  fnop }
.endm

// The strides lead 1: to a row's second quad, 2: to the next row's first, and 3: to its codes.
.macro cast_rows_paced row_groups
    add $to, $source, 8
    tapack $pointers, $source, $to, $result
    ld2x64pace $a0:1, $a2:3, $pointers+=, $strides, 0b0101
    { ld2x64pace $a0:1, $a2:3, $pointers+=, $strides, 0b1010;   f16v8tof8 $a4:5, $A }
    repeat $rows, 2
    { ld2xst64pace $A, $a4:5, $pointers+=, $strides, 0b000101;  f16v8tof8 $a4:5, $A }
    { ld2xst64pace $A, $a4:5, $pointers+=, $strides, 0b111010;  f16v8tof8 $a4:5, $A }
    { st64pace $a4:5, $pointers+=, $strides, 0;                 f16v8tof8 $a4:5, $A }
    st64pace $a4:5, $pointers+=, $strides, 0
.endm

.macro whole_halves loop, row_groups
    begin_cast $number, $result, $source
    argument $rows, ROWS
    argument $spare_columns, COLUMNS
    argument $pitch, PITCH
    argument $source_step, HALF_STEP
    shl $result_step, $rows, 5          // a panel
  .if \row_groups == 1
    shr $to, $number, 1
    mul $to, $to, $result_step
    add $result, $result, $to
    and $to, $number, 1
    shl $to, $to, 4
    mul $result_step, $result_step, WORKERS / 2
  .else
    shr $from, $number, 1               // its first row
    sub $rows, $rows, $from
    add $rows, $rows, 2
    mul $rows, $rows, 0x10000 / 3 + 1
    shr $rows, $rows, 16
    mul $from, $from, $pitch
    add $source, $source, $from
    mul $pitch, $pitch, \row_groups
    shl $to, $number, 4
    and $number, $number, 1             // its first half
  .endif
    add $result, $result, $to
    mul $from, $number, $source_step
    add $source, $source, $from
    mul $source_step, $source_step, WORKERS / \row_groups
    shr $pitch, $pitch, 3
  .ifc \loop, paced
    add $rows, $rows, -1
    shl $strides, $pitch, 10
    add $strides, $strides, 2 - (2 << 10)
    or $strides, $strides, (4 * \row_groups - 1) << 20
  .endif
    add $number, $number, 1
    shl $number, $number, 4
    sub $spare_columns, $spare_columns, $number
    brneg $spare_columns, edge
1:  cast_rows_\loop \row_groups
    add $source, $source, $source_step
    add $result, $result, $result_step
    add $spare_columns, $spare_columns, -16 * WORKERS / \row_groups
    brpos $spare_columns, 1b
    bri edge
.endm

plain_wide:
    whole_halves plain, 1
plain_tall:
    whole_halves plain, 3
paced_wide:
    whole_halves paced, 1
paced_tall:
    whole_halves paced, 3

#define later_rows m2   // Those after the worker's row. It is negative if that row does not exist.
#define column m4       // The half's first.
#define aligned m5      // 1 if the source's rows are 8-byte aligned, and otherwise 0.
#define words m6
#define pairs m7
#define single m10
#define own_stage m11   // Its offset in the frame.

edge:
    argument $column, COLUMNS
    and $from, $column, 31
    brz $from, done
    andc $column, $column, 15
    setzi $aligned, 1
    bri edge_half

unaligned:
    begin_cast $from, $result, $source
    zero $column
    zero $aligned

edge_half:
    worker_number $from                 // its first row
    shl $own_stage, $from, 5
    argument $later_rows, ROWS
    andc $to, $column, 31
    mul $to, $to, $later_rows
    add $to, $to, $own_stage
    and $result, $column, 16
    add $to, $to, $result
    argument $result, RESULT
    add $result, $result, $to
    sub $later_rows, $later_rows, $from
    add $later_rows, $later_rows, -1
    brneg $later_rows, done
    argument $single, COLUMNS
    cmpult $to, $column, $single
    brz $to, zeros

    sub $single, $single, $column
    min $single, $single, 16
    shr $words, $single, 2
    mul $words, $words, $aligned
    shr $pairs, $single, 1
    sub $pairs, $pairs, $words
    sub $pairs, $pairs, $words
    and $single, $single, 1
    argument $source, SOURCE
    argument $pitch, PITCH
    mul $from, $from, $pitch
    add $source, $source, $from
    argument $from, HALF_STEP
    shr $to, $column, 4
    mul $from, $from, $to
    add $source, $source, $from
    mul $pitch, $pitch, WORKERS
    add $own_stage, $own_stage, FRAME_SCRATCH
  .irp word, 0, 1, 2, 3
    st64 $azeros, $mvertex_base, $own_stage, \word
  .endr
1:  mov $from, $source
    mov $to, $own_stage
    stage $from, $to, $words, $pairs, $single
    ld64 $a0:1, $mvertex_base, $own_stage, 0
    ld64 $a2:3, $mvertex_base, $own_stage, 1
    { ld64 $a4:5, $mvertex_base, $own_stage, 2;         f16v8tof8 $a0:1, $A }
    ld64 $a6:7, $mvertex_base, $own_stage, 3
    { st64step $a0:1, $mzero, $result+=, 1;             f16v8tof8 $a4:5, $B }
    st64step $a4:5, $mzero, $result+=, 4 * WORKERS - 1
    add $source, $source, $pitch
    add $later_rows, $later_rows, -WORKERS
    brpos $later_rows, 1b

    argument $to, COLUMNS               // Go on to the end of the last panel.
    add $column, $column, 16
    andc $from, $column, 31
    cmpult $to, $from, $to
    brnz $to, edge_half
done:
    exit

zeros:
    st64step $azeros, $mzero, $result+=, 1
    st64step $azeros, $mzero, $result+=, 4 * WORKERS - 1
    add $later_rows, $later_rows, -WORKERS
    brpos $later_rows, zeros
    exit
