// patch(table, shares of the sends)
//
// The table has three words for each send whose source moves with a loop: the address of its instruction
// in the exchange row, that instruction in the first iteration, and the address of a word that says what to
// add to it now. The workers take the sends in turn, at 6 slots each.

#define TABLE 0
#define SHARES 1
#define ENTRY_WORDS 3

entry:
    save_arguments 2, worker
    run_workers
    return

#define table m0
#define place m1
#define sends m2
#define address m3
#define instruction m4
#define offset m5

worker:
    worker_number $place
    worker_share $sends, SHARES, $place
    mul $place, $place, 4 * ENTRY_WORDS
    argument $table, TABLE
    repeat $sends, 6
    { ld32step $address, $table, $place+=, 1;                           fnop }
    { ld32step $instruction, $table, $place+=, 1;                       fnop }
    { ld32step $offset, $table, $place+=, ENTRY_WORDS * WORKERS - 2;    fnop }
    { ld32 $offset, $offset, $mzero, 0;                                 fnop }
    { add $instruction, $instruction, $offset;                          fnop }
    { st32 $instruction, $address, $mzero, 0;                           fnop }
    exit
