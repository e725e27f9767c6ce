// cast_fp8(result, source, scalar, shares of the items, size, routine)
//
// An item is eight values, and the workers take the items in turn. An item takes these slots:
//
//   plain   3.
//   apart   2. The operands share no SRAM element, and every worker has at least two items.
//   paced   1. The same, and the source lies in region 1, where its two loads find different banks.
//
// A second start casts the last 1 to 7 values into the frame, and the supervisor copies them out. Both
// operands are 8-byte aligned.

#define SHARES 3
#define SIZE 4

entry:
    and $m9, $m6, 7
    save_cast_arguments 5, plain, 16, $m7
    run_workers
    brnz $m9, 1f
    return
1:  setzi $m1, last_values
    andc $m6, $m6, 7
    add $m3, $m0, FRAME_SCRATCH
    add $m2, $m2, $m6
    run_workers
    copy_tail_and_return $m2, $m3, $m9

#define result m0
#define source m1
#define items m2
#define offset m3       // Of the worker's first item in the result.
#define second m4       // The second half of an item of the source.
#define strides m5
#define pointers m6:7
#define item a0:3
#define codes a4:5

// A paced instruction's `select` for these strides, in words.
#define RESULT_STRIDE 1
#define SOURCE_STRIDE 2

.macro begin_worker
    begin_cast $offset, $result, $source
    worker_share $items, SHARES, $offset
    shl $offset, $offset, 3
    add $result, $result, $offset
    add $source, $source, $offset
    add $source, $source, $offset
.endm

.macro begin_pacing
    add $items, $items, -2
    add $second, $source, 8
    setzi $strides, WORKERS | (2 * WORKERS << 10)
    tapack $pointers, $source, $second, $result
.endm

.macro end_pacing
    { st64pace $codes, $pointers+=, $strides, RESULT_STRIDE;    f16v8tof8 $codes, $item }
    st64pace $codes, $pointers+=, $strides, RESULT_STRIDE
    exit
.endm

plain:
    begin_worker
    brnzdec $items, 1f
    exit
1:  ld64step $a0:1, $mzero, $source+=, 1
    ld64step $a2:3, $mzero, $source+=, 2 * WORKERS - 1
    repeat $items, 3
    { ld64step $a0:1, $mzero, $source+=, 1;                     f16v8tof8 $codes, $item }
    { ld64step $a2:3, $mzero, $source+=, 2 * WORKERS - 1;       fnop }
    { st64step $codes, $mzero, $result+=, WORKERS;              fnop }
    f16v8tof8 $codes, $item
    st64 $codes, $result, $mzero, 0
    exit

apart:
    begin_worker
    ld64step $a0:1, $mzero, $source+=, 1
    ld64step $a2:3, $mzero, $source+=, 2 * WORKERS - 1
    { ld64step $a0:1, $mzero, $source+=, 1;                     f16v8tof8 $codes, $item }
    ld64step $a2:3, $mzero, $source+=, 2 * WORKERS - 1
    begin_pacing
    repeat $items, 2
    { ldst64pace $a0:1, $codes, $pointers+=, $strides, SOURCE_STRIDE | (RESULT_STRIDE << 2)
      f16v8tof8 $codes, $item }
    { ld64step $a2:3, $mzero, $second+=, 2 * WORKERS;           fnop }
    end_pacing

#define BOTH_LOADS (SOURCE_STRIDE | (SOURCE_STRIDE << 2))
paced:
    begin_worker
    begin_pacing
    ld2x64pace $a0:1, $a2:3, $pointers+=, $strides, BOTH_LOADS
    { ld2x64pace $a0:1, $a2:3, $pointers+=, $strides, BOTH_LOADS;   f16v8tof8 $codes, $item }
    repeat $items, 1
    { ld2xst64pace $item, $codes, $pointers+=, $strides, BOTH_LOADS | (RESULT_STRIDE << 4)
      f16v8tof8 $codes, $item }
    end_pacing

#define size m2
#define to m3
#define words m4
#define pairs m5
#define single m6

last_values:
    begin_cast $to, $result, $source
    brz $to, 1f                         // Only worker 0 goes on.
    exit
1:  argument $size, SIZE
    andc $to, $size, 7
    shl $to, $to, 1
    add $source, $source, $to
    and $single, $size, 1
    and $pairs, $size, 2
    shr $pairs, $pairs, 1
    and $words, $size, 4
    shr $words, $words, 2
    setzi $to, FRAME_SCRATCH
    st64 $azeros, $mvertex_base, $to, 0
    st64 $azeros, $mvertex_base, $to, 1
    stage $source, $to, $words, $pairs, $single
    ld64 $a0:1, $mvertex_base, $mzero, FRAME_SCRATCH / 8
    ld64 $a2:3, $mvertex_base, $mzero, FRAME_SCRATCH / 8 + 1
    f16v8tof8 $codes, $item
    st64 $codes, $mvertex_base, $mzero, FRAME_SCRATCH / 8
    exit
