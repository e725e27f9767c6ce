// strided_copy(target, source, shares of the runs, words in a run, target step, source step, routine)
//
// The workers take the runs in turn. Each 8-byte word takes 2 slots, and each inner loop 4 or 5 more.
//
//   along   The inner loop goes along a run.
//   across  The inner loop takes the same word of each run, which is faster if the runs are short.
//
// The addresses and the steps, which are in bytes, are multiples of 8. A run has at least one word, and
// an inner loop at most 4,095.

#define TARGET 0
#define SOURCE 1
#define SHARES 2
#define WORDS 3
#define TARGET_STEP 4
#define SOURCE_STEP 5

entry:
    save_arguments 6, along, routine=$m8
    run_workers
    return

#define target m0       // the worker's run
#define source m1
#define runs m2
#define words m3
#define target_step m4  // from one of the worker's runs to its next
#define source_step m5
#define offset m6       // within a run
#define to m7
#define from m8
#define word a0:1

.macro begin_worker
    worker_number $offset
    worker_share $runs, SHARES, $offset
    argument $words, WORDS
    argument $target, TARGET
    argument $source, SOURCE
    argument $target_step, TARGET_STEP
    argument $source_step, SOURCE_STEP
    mul $to, $offset, $target_step
    mul $from, $offset, $source_step
    add $target, $target, $to
    add $source, $source, $from
    mul $target_step, $target_step, WORKERS
    mul $source_step, $source_step, WORKERS
.endm

along:
    begin_worker
    brnzdec $runs, 1f
    exit
1:  zero $offset
    repeat $words, 2
    { ld64 $word, $source, $offset, 0; fnop }
    { st64step $word, $target, $offset+=, 1; fnop }
    add $source, $source, $source_step
    add $target, $target, $target_step
    brnzdec $runs, 1b
    exit

across:
    begin_worker
    shr $target_step, $target_step, 3   // A negative step loses only bits that the address drops.
    shr $source_step, $source_step, 3
    add $words, $words, -1
1:  shl $from, $words, 3
    mov $to, $from
    repeat $runs, 2
    { ld64step $word, $source, $from+=, $source_step; fnop }
    { st64step $word, $target, $to+=, $target_step; fnop }
    brnzdec $words, 1b
    exit
