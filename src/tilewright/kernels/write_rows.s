// write_in_place(table, positions, windows, rows, bytes in a row, count of positions, window, first row)
//
// Later positions overwrite earlier ones, so every worker takes them all in order, and the workers take the
// units of each row in turn. If rows are not whole words, worker 0 works alone.
//
// A position visits as many rows as the window or the tile has, whichever is fewer. It takes 5 slots, and
// each of those rows takes 47 beside its moves, or 44 if worker 0 is alone.

#define TABLE 0
#define POSITIONS 1
#define WINDOWS 2
#define ROWS 3
#define ROW_BYTES 4
#define COUNT 5
#define WINDOW 6
#define FIRST_ROW 7

entry:
    save_arguments 8, worker, scratch=8
    run_workers
    return

#define number m9       // Of the position.
#define visited m10     // Of its rows.
#define own_offset m11  // Of the worker's first unit in a row.

.macro write_rows bytes, shift, workers
    shl $own_offset, $own_offset, \shift
    setzi $from_step, \workers
    bri 3f
1:  zero $visited
2:  argument $turn, POSITIONS
    shl $from, $number, 2
    ld32 $from, $turn, $from, 0
    argument $turn, FIRST_ROW
    sub $from, $from, $turn
    max $to, $from, $mzero
    add $to, $to, $visited              // the row of the tile's table,
    sub $from, $to, $from               // and of the window
    argument $place, ROWS
    argument $old, WINDOW
    cmpult $to_step, $to, $place
    cmpult $turn, $from, $old
    and $to_step, $to_step, $turn       // whether both exist
    mul $from, $from, $to_step
    mul $turn, $number, $old
    add $from, $from, $turn

    argument $units, ROW_BYTES
    mul $from, $from, $units
    add $from, $from, $own_offset
    argument $turn, WINDOWS
    add $from, $from, $turn
    sub $from, $from, $mvertex_base
    mul $to, $to, $units
    add $to, $to, $own_offset
    point_at_row $to, TABLE, $to_step
    mul $to_step, $to_step, \workers
    add $units, $units, (\workers - 1) * \bytes
    sub $units, $units, $own_offset
    shr $units, $units, \shift
  .if \workers > 1
    setzi $turn, 0x40000 / WORKERS + 1
    mul $units, $units, $turn
    shr $units, $units, 18              // divided by 6
  .endif
    move_units \bytes

    add $visited, $visited, 1
    argument $place, ROWS
    argument $old, WINDOW
    min $turn, $place, $old
    cmpult $turn, $visited, $turn
    brnz $turn, 2b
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
1:  write_rows ELEMENT, ELEMENT - 1, 1
  .endif
words:
    write_rows 4, 2, WORKERS
longs:
    write_rows 8, 3, WORKERS
