// rearrange(target, source, table, table, passes - 1)
//
// The table has rows of seven words, which `rearrange_jobs.py` makes. It begins with a row for each pass:
// the offsets at which the six workers' jobs begin, and that at which the last one's end. A job is
//
//     kind, source offset, target offset, count, source step, target step, extra
//
// and makes `count` stores, from 1 to 4,095. Its steps are in units of its loads and of its stores.
//
//     kind         each store                                          slots: a store, and a job
//     0 longs      8 bytes                                                    2            11
//     1 words      4 bytes                                                    2            12
//     2 halves     2 halves that are `extra` apart                            3            15
//     3 bytes      4 bytes that are `extra` apart                             6            19
//     4 one half   a word in which only the mask `extra` changes              5            15
//     5 one byte   the same                                                   5            15
//
// The chip stores only whole words, so two workers must not change parts of one word at once. All the
// masks of a pass are therefore the same. The source and the target are 8-byte aligned.

#define TARGET 0
#define SOURCE 1
#define TABLE 2
#define PASS 3
#define ROW_BYTES 28

entry:
    save_arguments 4, worker
    run_workers
    brnzdec $m6, 1f
    return
1:  add $m5, $m5, ROW_BYTES
    st32 $m5, $m0, $mzero, PASS
    run_workers
    brnzdec $m6, 1b
    return

#define target m0
#define source m1
#define table m2
#define job m3          // Offsets in the table: the worker's place,
#define end m4          // and the end of its jobs.
#define kind m5
#define from m6
#define to m7
#define count m8
#define source_step m9
#define target_step m10
#define extra m11
#define mask a7

#define field(register) ld32step register, $table, $job+=, 1

.macro next_job
    cmpult $kind, $job, $end
    brnz $kind, begin_job
    exit
.endm

worker:
    worker_number $to
    shl $to, $to, 2
    argument $from, PASS
    ld32 $job, $from, $to, 0
    ld32 $end, $from, $to, 1
    argument $table, TABLE
    argument $source, SOURCE
    argument $target, TARGET
    next_job

begin_job:
    field($kind)
    field($from)
    field($to)
    field($count)
    field($source_step)
    field($target_step)
    brnzdec $kind, words
    field($extra)
    repeat $count, 2
    { ld64step $a0:1, $source, $from+=, $source_step;   fnop }
    { st64step $a0:1, $target, $to+=, $target_step;     fnop }
    next_job

words:
    brnzdec $kind, halves
    field($extra)
    repeat $count, 2
    { ld32step $a0, $source, $from+=, $source_step;     fnop }
    { st32step $a0, $target, $to+=, $target_step;       fnop }
    next_job

// These two loops put a word together while they load the next one's parts. Each load fills its register
// with copies of what it loads.
halves:
    brnzdec $kind, bytes
    field($extra)
    add $count, $count, -1
    ldb16step $a0, $source, $from+=, $extra
    ldb16step $a1, $source, $from+=, $source_step
    repeat $count, 3
    { ldb16step $a0, $source, $from+=, $extra;          sort4x16lo $a4, $a0, $a1 }
    { ldb16step $a1, $source, $from+=, $source_step;    fnop }
    { st32step $a4, $target, $to+=, $target_step;       fnop }
    sort4x16lo $a4, $a0, $a1
    st32 $a4, $target, $to, 0
    next_job

bytes:
    brnzdec $kind, one_half
    { field($extra);                                    setzi $mask, 0xFF }
    { add $count, $count, -1;                           sort4x16lo $mask, $mask, $mask }
    ldb8step $a0, $source, $from+=, $extra
    ldb8step $a1, $source, $from+=, $extra
    ldb8step $a2, $source, $from+=, $extra
    ldb8step $a3, $source, $from+=, $source_step
    repeat $count, 6
    { ldb8step $a0, $source, $from+=, $extra;           sort4x16lo $a4, $a0, $a2 }
    { ldb8step $a1, $source, $from+=, $extra;           sort4x16lo $a5, $a1, $a3 }
    { ldb8step $a2, $source, $from+=, $extra;           and $a4, $a4, $mask }
    { ldb8step $a3, $source, $from+=, $source_step;     andc $a5, $a5, $mask }
    { nop;                                              or $a4, $a4, $a5 }
    { st32step $a4, $target, $to+=, $target_step;       fnop }
    sort4x16lo $a4, $a0, $a2
    sort4x16lo $a5, $a1, $a3
    and $a4, $a4, $mask
    andc $a5, $a5, $mask
    or $a4, $a4, $a5
    st32 $a4, $target, $to, 0
    next_job

.macro merge load
    field($mask)
    repeat $count, 5
    { \load $a0, $source, $from+=, $source_step;        fnop }
    { ld32 $a1, $target, $to, 0;                        and $a0, $a0, $mask }
    { nop;                                              andc $a1, $a1, $mask }
    { nop;                                              or $a0, $a0, $a1 }
    { st32step $a0, $target, $to+=, $target_step;       fnop }
    next_job
.endm

one_half:
    brnzdec $kind, one_byte
    merge ldb16step
one_byte:
    merge ldb8step
