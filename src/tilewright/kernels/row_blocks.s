// The start of every reduction. It runs on into the next file, which loops over rows and ends at `done`.
//
// Each worker takes a block of adjacent rows, whose results are whole words, so that no two workers store
// to one word. A row may start anywhere. It is read as a fixed number of aligned words, with a fixed number
// of single elements around them, so every row takes the same time. An element has 2^SIZE_SHIFT bytes, and
// a word 2^WORD_SHIFT.
//
// The operands are 8-byte aligned, and may be anywhere. Nothing is read beyond them.

// Arguments.
#define RESULT 0
#define SOURCE 1
#define SCALE 2
#define ROWS 3
#define BLOCK 4                         // rows for each worker
#define WORDS 5                         // of each row
#define SINGLES 6                       // its other elements

#define result m0
#define source m1
#define left m2                         // the rows after this one
#define words m3
#define singles m4
#define count m5
#define after m6                        // the single elements after this row's words
#define spare m7

entry:
    save_arguments 7, worker
    run_workers
    return

worker:
    worker_number $spare
    argument $count, BLOCK
    mul $spare, $spare, $count
    argument $left, ROWS
    sub $left, $left, $spare
    min $left, $left, $count
    add $left, $left, -1
    brneg $left, done
    argument $words, WORDS
    argument $singles, SINGLES
    shl $after, $words, WORD_SHIFT - SIZE_SHIFT
    add $after, $after, $singles
    shl $spare, $spare, SIZE_SHIFT
    mul $after, $after, $spare
    argument $source, SOURCE
    add $source, $source, $after
    { argument $result, RESULT;                         setzi $a0, CLEAR_ACCUMULATORS }
    { add $result, $result, $spare;                     uput $FP_CLR, $a0 }
    argument $a7, SCALE
