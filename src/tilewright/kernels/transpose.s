// transpose_f16(result, source, shares of the strips, rows, columns)
//
// A strip is four rows of a block, and the workers take the strips of all the blocks in turn. The
// accumulators transpose each 4 x 4 square of a strip in 8 slots, which are its 4 loads and 4 stores.
// A strip takes 6 slots more, and passing from one block to the next takes 3.
//
// Both sides are multiples of 4, and both operands are 8-byte aligned.

#define RESULT 0
#define SOURCE 1
#define SHARES 2
#define ROWS 3
#define COLUMNS 4

entry:
    save_arguments 5, worker
    run_workers
    return

#define result m0       // The end of the first row of the result's block.
#define source m1
#define strips m2
#define place m3        // The strip's place in that row, in bytes. It is negative while it is in this block.
#define to m4
#define result_row m5   // Steps in words: from one row of the result to the next,
#define source_row m6   // from one row of the source to the next,
#define next_square m7  // and from a square's last row to the next square's first.
#define later_squares m8
#define next_strip m9   // Steps in bytes: from the end of a strip's first row to the worker's next strip,
#define row_bytes m10   // a row of the result,
#define block_bytes m11 // and a block.
#define even a0:1       // Rows of a square.
#define odd a2:3
#define column a4:5

#define load(row, step) ld64step row, $mzero, $source+=, step
#define store st64step $column, $result, $to+=, $result_row

worker:
    worker_number $place
    worker_share $strips, SHARES, $place
    brnzdec $strips, 1f
    exit
1:  { argument $result, RESULT;         setzi $a0, CLEAR_ACCUMULATORS }
    { argument $source, SOURCE;         uput $FP_CLR, $a0 }
    argument $result_row, ROWS
    argument $source_row, COLUMNS
    shl $place, $place, 3
    mul $to, $place, $source_row
    add $source, $source, $to
    shl $row_bytes, $result_row, 1
    mul $block_bytes, $row_bytes, $source_row
    mul $next_strip, $source_row, 8 * WORKERS - 2
    add $result, $result, $row_bytes
    sub $place, $place, $row_bytes
    shr $result_row, $result_row, 2
    shr $source_row, $source_row, 2
    add $later_squares, $source_row, -1
    mul $next_square, $source_row, -3
    add $next_square, $next_square, 1

strip:
    brneg $place, 2f
1:  sub $place, $place, $row_bytes
    add $result, $result, $block_bytes
    brpos $place, 1b
2:  load($even, $source_row)
    load($odd, $source_row)
    { load($even, $source_row);         f16v4istacc $azeros, $even, $odd, TISTACC_P0 }
    load($odd, $next_square)
    { mov $to, $place;                  f16v4istacc $azeros, $even, $odd, TISTACC_P1 }
    repeat $later_squares, 8
    { load($even, $source_row);         f16v4stacc $column, TSTACC_P0 }
    { store;                            f16v4stacc $column, TSTACC_P1 }
    { load($odd, $source_row);          fnop }
    { store;                            f16v4istacc $column, $even, $odd, TISTACC_P0 }
    { load($even, $source_row);         fnop }
    { load($odd, $next_square);         fnop }
    { store;                            f16v4istacc $column, $even, $odd, TISTACC_P1 }
    { store;                            fnop }
    { add $source, $source, $next_strip;    f16v4stacc $column, TSTACC_P0 }
    { store;                            f16v4stacc $column, TSTACC_P1 }
    { store;                            f16v4istacc $column, $azeros, $azeros, TISTACC_P0 }
    { store;                            f16v4istacc $column, $azeros, $azeros, TISTACC_P1 }
    store
    add $place, $place, 8 * WORKERS
    brnzdec $strips, strip
    exit
