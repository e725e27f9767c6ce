// Macros for kernels that work along rows.
//
// A *solo* row is done by one worker, which needs nothing from the others. A *shared* row is cut among
// all six. They then meet to combine their statistics: each stores its own and exits, and the supervisor
// starts them again. Only the m registers survive that. The first rows are shared, and the others are solo,
// so that a count which 6 does not divide leaves no worker idle for long. A *ragged* row is a shared one
// that does not begin and end on 8-byte boundaries, and has slower code of its own.
//
// One argument, the *plan*, describes this. It is 64 times the rows, plus the number that are shared, or
// plus RAGGED if all of them are ragged.

#define SHARED_ROWS 31
#define RAGGED 32
#define PLAN_ROWS_SHIFT 6

// Run the workers through the rows that they share. m2 is their number less one, and m1 is where the first
// row starts. Each later one starts at the label `again`. m4 and m5 are where they go on after `meetings`.
.macro run_shared again, meetings
1:  run_workers
  .if \meetings > 0
    run_workers $m4
  .endif
  .if \meetings > 1
    run_workers $m5
  .endif
    setzi $m1, \again
    brnzdec $m2, 1b
.endm

// The supervisor's part, after save_arguments with the label `shared`. The kernel also has the labels
// `shared_again` and `solo`, and `shared_1` and `shared_2` after its meetings. If it has `ragged` code,
// that has labels like those of `shared`.
.macro run_rows plan, meetings, ragged=1
    and $m2, \plan, SHARED_ROWS
    shr $m3, \plan, PLAN_ROWS_SHIFT
    and $m6, \plan, RAGGED
    resume_at shared, \meetings
  .if \ragged
    brnz $m6, 4f
  .endif
    brz $m2, 2f
    sub $m3, $m3, $m2
    add $m2, $m2, -1
    run_shared shared_again, \meetings
    brnz $m3, 2f
    return
2:  setzi $m1, solo
    run_workers
    return
  .if \ragged
4:  setzi $m1, ragged
    add $m2, $m3, -1
    resume_at ragged, \meetings
    run_shared ragged_again, \meetings
    return
  .endif
.endm

.macro resume_at mode, meetings
  .if \meetings > 0
    setzi $m4, \mode\()_1
  .endif
  .if \meetings > 1
    setzi $m5, \mode\()_2
  .endif
.endm

// Set `row` to the number of a worker's first solo row, and `left` to how many rows follow that one.
// A worker that has none goes to `idle`. `row` comes in as the worker's number. Takes 7 slots.
.macro first_solo_row row, left, spare, plan_argument, idle
    argument \left, \plan_argument
    and \spare, \left, SHARED_ROWS
    add \row, \row, \spare
    shr \left, \left, PLAN_ROWS_SHIFT
    sub \left, \left, \row
    add \left, \left, -1
    brneg \left, \idle
.endm

// Exit, with worker 0 as the last to do so if no other has taken more slots. That fixes the order in which
// the workers start again, so that the time of any number of rows is a simple formula. `first` is 0 only
// on worker 0, which takes 3 slots.
.macro exit_in_order first
    brnz \first, 1f
    nop
1:  exit
.endm

// Set a0 to the sum of the first `count` accumulators, 4 or 8, and leave those zero. Takes `count` slots.
.macro drain_sums count
    f32v2gina $a0:1, $azeros, 0
  .rept \count / 2 - 1
    f32v2gina $a2:3, $azeros, 0
    f32v2add $a0:1, $a0:1, $a2:3
  .endr
    f32add $a0, $a0, $a1
.endm

// Set a0 to the sum of the six F32 that the workers left in the frame, at the 8-byte word `parts`.
// Takes 5 slots.
.macro add_parts parts
    ld64 $a0:1, $mvertex_base, $mzero, \parts
    ld64 $a2:3, $mvertex_base, $mzero, \parts + 1
    { ld64 $a2:3, $mvertex_base, $mzero, \parts + 2;    f32v2add $a0:1, $a0:1, $a2:3 }
    f32v2add $a0:1, $a0:1, $a2:3
    f32add $a0, $a0, $a1
.endm

// Store the F16 that fills `value` at `address`. The chip stores whole words, so this writes the other half
// back as it was, and no other worker may store that word meanwhile. Takes 6 slots, and overwrites `old`,
// `address` and `spare`.
.macro store_half value, old, address, spare
    and \spare, \address, 2
    sub \address, \address, \spare
    ld32 \old, \address, $mzero, 0
    brz \spare, 96f
    { bri 97f;                                          sort4x16lo \old, \old, \value }
96: sort4x16hi \old, \value, \old
97: st32 \old, \address, $mzero, 0
.endm
