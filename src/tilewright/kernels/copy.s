// copy(target, source, shares of the 8-byte words, bytes, routine)
//
// The workers take the 8-byte words in turn, and the supervisor copies the last 0 to 7 bytes.
//
//   plain   2 slots a word.
//   paced   1 slot a word. The operands share no SRAM element, and every worker has a word.
//
// Both operands are 8-byte aligned.

#define TARGET 0
#define SOURCE 1
#define SHARES 2

entry:
    and $m7, $m5, 7
    save_arguments 3, plain, routine=$m6
    run_workers
    brnz $m7, tail
    return
tail:
    andc $m5, $m5, 7
    add $m2, $m2, $m5
    add $m3, $m3, $m5
    copy_tail_and_return $m2, $m3, $m7

#define target m0
#define source m1
#define offset m2       // of the worker's first word
#define count m3
#define turn m4
#define stride m5
#define pointers m6:7
#define word a0:1

.macro begin_worker
    worker_number $offset
    worker_share $count, SHARES, $offset
    shl $offset, $offset, 3
    argument $target, TARGET
    argument $source, SOURCE
.endm

plain:
    begin_worker
    long_repeat $count, $turn, 2
    { ld64step $word, $offset, $source+=, WORKERS; fnop }
    { st64step $word, $offset, $target+=, WORKERS; fnop }
    end_long_repeat $count, $turn
    exit

paced:
    begin_worker
    add $source, $source, $offset
    add $target, $target, $offset
    ld64step $word, $mzero, $source+=, WORKERS
    tapack $pointers, $source, $mzero, $target
    setzi $stride, WORKERS
    add $count, $count, -1
    long_repeat $count, $turn, 1
    { ldst64pace $word, $word, $pointers+=, $stride, 0b0101; fnop }
    end_long_repeat $count, $turn
    st64pace $word, $pointers+=, $stride, 0
    exit
