// look_up(result, table, positions, rows, bytes in a row, count of positions, first row)
//
// The workers take the positions in turn, or four at a time if rows are not whole words, so that no two
// workers share a word of the result. Beside its moves, a position takes 24 slots, or then 28.
// A row that the tile does not have is copied from zeros in the frame, by a pointer that does not advance.

#define RESULT 0
#define TABLE 1
#define POSITIONS 2
#define ROWS 3
#define ROW_BYTES 4
#define COUNT 5
#define FIRST_ROW 6

entry:
    save_arguments 7, worker, scratch=8
    st32 $mzero, $m0, $mzero, FRAME_SCRATCH / 4
    st32 $mzero, $m0, $mzero, FRAME_SCRATCH / 4 + 1
    run_workers
    return

#define zeros m8
#define number m9       // Of the position.
#define count m10
#define positions m11

.macro look_up_rows bytes, shift
  .if \bytes < 4
    shl $number, $number, 2
  .endif
    bri 2f
1:  shl $from, $number, 2
    ld32 $from, $positions, $from, 0
    argument $turn, FIRST_ROW
    sub $from, $from, $turn
    argument $turn, ROWS
    cmpult $step, $from, $turn          // whether the tile has the row
    argument $units, ROW_BYTES
    mul $from, $from, $units
    argument $turn, TABLE
    add $from, $from, $turn
    sub $from, $from, $zeros
    mul $from, $from, $step
    add $from, $from, $zeros
    mul $to, $number, $units
    argument $turn, RESULT
    add $to, $to, $turn
    shr $units, $units, \shift
3:  min $turn, $units, MOST_REPEATS
    move_units $turn, \bytes, 1
    sub $units, $units, $turn
    brnz $units, 3b
  .if \bytes < 4
    add $number, $number, 1
    and $turn, $number, 3
    cmpeq $turn, $turn, 0
    mul $turn, $turn, 4 * (WORKERS - 1)
    add $number, $number, $turn
  .else
    add $number, $number, WORKERS
  .endif
2:  cmpult $turn, $number, $count
    brnz $turn, 1b
    exit
.endm

worker:
    worker_number $number
    argument $count, COUNT
    argument $positions, POSITIONS
    add $zeros, $mvertex_base, FRAME_SCRATCH
    choose_unit ROW_BYTES
  .if ELEMENT < 4
    look_up_rows ELEMENT, ELEMENT - 1
  .endif
words:
    look_up_rows 4, 2
longs:
    look_up_rows 8, 3
