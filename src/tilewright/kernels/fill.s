// fill(target, pattern, shares of the 8-byte words, bytes)
//
// The workers take the 8-byte words in turn, at 1 slot a word, and the supervisor fills the last 0 to 7
// bytes. The pattern is 4 bytes long, and the target is 8-byte aligned.

#define TARGET 0
#define PATTERN 1
#define SHARES 2

entry:
    and $m7, $m5, 7
    save_arguments 3, worker
    run_workers
    brnz $m7, tail
    return
tail:
    andc $m5, $m5, 7
    add $m3, $m0, 4 * PATTERN
    add $m2, $m2, $m5
    copy_tail_and_return $m2, $m3, $m7, step=0

#define target m0
#define offset m1       // of the worker's first word
#define count m2
#define turn m3

worker:
    worker_number $offset
    worker_share $count, SHARES, $offset
    shl $offset, $offset, 3
    argument $a0, PATTERN
    { argument $target, TARGET; mov $a1, $a0 }
    long_repeat $count, $turn, 1
    { st64step $a0:1, $offset, $target+=, WORKERS; fnop }
    end_long_repeat $count, $turn
    exit
