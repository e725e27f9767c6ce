// write_in_place(table, positions, windows, rows, bytes in a row, count of positions, window, first row)
//
// The part of a window that falls on the tile's rows is one stretch of bytes, and the workers take its
// units in turn. If rows are not whole words, worker 0 works alone.
//
// Each worker then idles until it has spent the time of the longest stretch that there can be. So all stay
// in step, and a later position overwrites an earlier one. Beside that time, a position takes 50 slots, or
// 44 if worker 0 is alone.

#define TABLE 0
#define POSITIONS 1
#define WINDOWS 2
#define ROWS 3
#define ROW_BYTES 4
#define COUNT 5
#define WINDOW 6
#define FIRST_ROW 7

entry:
    save_arguments 8, worker
    run_workers
    return

#define number m8       // Of the position.
#define own_offset m9   // Of the worker's first unit in a stretch.
#define time m10        // In units: what is left of the longest stretch,
#define moves m11       // and the real part of this turn.

// From the bytes of a stretch to a worker's share of its units. Overwrites `turn`.
.macro share register, bytes, shift, workers
    add \register, \register, (\workers - 1) * \bytes
    shr \register, \register, \shift
  .if \workers > 1
    setzi $turn, 0x40000 / WORKERS + 1
    mul \register, \register, $turn
    shr \register, \register, 18
  .endif
.endm

.macro write_rows bytes, shift, workers, slots
    shl $own_offset, $own_offset, \shift
    setzi $step, \workers
    bri 3f
1:  argument $turn, POSITIONS
    ld32 $from, $turn, $mzero, $number
    argument $turn, FIRST_ROW
    sub $from, $from, $turn             // the window's first row, among the tile's
    argument $time, ROWS
    argument $moves, WINDOW
    min $from, $from, $time
    max $to, $from, $mzero              // the stretch's first row,
    add $units, $from, $moves
    min $units, $units, $time
    max $units, $units, $to
    sub $units, $units, $to             // its rows,
    sub $from, $to, $from               // and its first row in the window
    min $time, $time, $moves
    mul $moves, $moves, $number
    add $from, $from, $moves

    argument $moves, ROW_BYTES
    mul $from, $from, $moves
    mul $to, $to, $moves
    mul $units, $units, $moves
    mul $time, $time, $moves
    argument $turn, WINDOWS
    add $from, $from, $turn
    add $from, $from, $own_offset
    argument $turn, TABLE
    add $to, $to, $turn
    add $to, $to, $own_offset
    sub $units, $units, $own_offset
    share $units, \bytes, \shift, \workers
    share $time, \bytes, \shift, \workers

2:  min $turn, $time, MOST_REPEATS
    min $moves, $units, $turn
    move_units $moves, \bytes, \workers
    sub $units, $units, $moves
    sub $time, $time, $turn
    sub $turn, $turn, $moves
    repeat $turn, \slots
  .rept \slots
    { nop; fnop }
  .endr
    brnz $time, 2b
    add $number, $number, 1
3:  argument $turn, COUNT
    cmpult $turn, $number, $turn
    brnz $turn, 1b
    exit
.endm

worker:
    worker_number $own_offset
    zero $number
    choose_unit ROW_BYTES
  .if ELEMENT < 4
    brz $own_offset, 1f
    exit
1:  write_rows ELEMENT, ELEMENT - 1, workers=1, slots=11
  .endif
words:
    write_rows 4, 2, workers=WORKERS, slots=2
longs:
    write_rows 8, 3, workers=WORKERS, slots=2
