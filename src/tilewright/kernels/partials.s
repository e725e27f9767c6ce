// sum_partials(sum, first, others, the ADDENDS..., items in a partial, partials - 2, routine)
//
// An item is 16 bytes: eight F16 or, if F32 is set, four F32. The workers take the items in turn. Each
// adds up an item of every partial in its F32 accumulators, and reads them out, which also zeroes them.
// An item of p partials takes these slots:
//
//   narrow  2p + 4. The operands are 8-byte aligned.
//   wide    p + 4. Both `first` and `others` are 16-byte aligned, and lie in region 1.
//
// Each of the 0 to 2 addends, such as a bias, is as long as a partial and takes 2 slots more.
//
// There are at least two partials. The loads run up to 96 bytes past the first.

#define SUM 0
#define FIRST 1
#define OTHERS 2
#define ADDEND 3
#define ITEMS (3 + ADDENDS)
#define MIDDLE (4 + ADDENDS)
#define TURN_BYTES (16 * WORKERS)

entry:
  .irp register, 7, 8, 9
    .if \register == 7 + ADDENDS
    save_arguments 5 + ADDENDS, narrow, routine=$m\register
    .endif
  .endr
    run_workers
    return

#define sum m0
#define first m1
#define others m2
#define items m3
#define middle m4       // The partials between the first and the last.
#define down m5         // Steps, in loads: from one partial to the next,
#define up m6           // and from the last to the second, at the worker's next item.
#define offset m7       // Of the worker's first item,
#define offset_high m8  // and of that item's second half.
#define addend0 m9
#define addend1 m10
#define item a0:3
#define low a4:5        // The halves of an item of the sum.
#define high a6:7

.macro accumulate
  .if F32
    f32v4acc $item
  .else
    f16v8acc $item
  .endif
.endm

// Read a `quarter` of the sum out of the accumulators. F32 comes out a half at a time.
.macro read_out quarter
  .if !F32
    f16v2gina $a\quarter, $azero, 0
  .elseif \quarter == 4
    f32v2gina $low, $azeros, 0
  .elseif \quarter == 6
    f32v2gina $high, $azeros, 0
  .else
    fnop
  .endif
.endm

// Load an item, in loads of `bytes`, and do `meanwhile` with the one before.
.macro load bytes, pointer, step, meanwhile=accumulate
  .if \bytes == 16
    { ld128step $item, $offset, \pointer+=, \step;      \meanwhile }
  .else
    { ld64 $a0:1, $offset, \pointer, 0;                 \meanwhile }
    { ld64step $a2:3, $offset_high, \pointer+=, \step;  fnop }
  .endif
.endm

// It follows an rpt, with the first partial's item loaded, and ends with its next item loaded.
.macro add_partials bytes
    load \bytes, $others, $down
    load \bytes, $others, $up
  .if ADDENDS >= 1
    load 8, $addend0, TURN_BYTES / 8
  .endif
  .if ADDENDS == 2
    load 8, $addend1, TURN_BYTES / 8
  .endif
    load \bytes, $first, TURN_BYTES / \bytes
.endm

.macro sum_items bytes
    worker_number $offset
    argument $down, ITEMS
    sub $items, $down, $offset
    add $items, $items, WORKERS - 1
    mul $items, $items, 0x20000 / WORKERS + 1
    shr $items, $items, 17                              // divided by 6
    brnzdec $items, 1f
    exit
1:  { shl $offset, $offset, 4;                          setzi $a0, CLEAR_ACCUMULATORS }
    { argument $sum, SUM;                               uput $FP_CLR, $a0 }
    argument $first, FIRST
    argument $others, OTHERS
    argument $middle, MIDDLE
  .if ADDENDS >= 1
    argument $addend0, ADDEND
  .endif
  .if ADDENDS == 2
    argument $addend1, ADDEND + 1
  .endif
    add $offset_high, $offset, 8
  .if \bytes == 8
    shl $down, $down, 1
  .endif
    mul $up, $down, $middle
    sub $up, TURN_BYTES / \bytes, $up

    load \bytes, $first, TURN_BYTES / \bytes, fnop
    repeat $middle, 16 / \bytes
    add_partials \bytes
    { bri 3f;                                           read_out 4 }

2:  { st64step $low, $offset, $sum+=, 1;                read_out 6 }
    { rpt $middle, 16 / \bytes - 1;                     read_out 7 }
    add_partials \bytes
    { st64step $high, $offset, $sum+=, TURN_BYTES / 8 - 1;  read_out 4 }
3:  { brnzdec $items, 2b;                               read_out 5 }

    { st64step $low, $offset, $sum+=, 1;                read_out 6 }
    read_out 7
    st64 $high, $offset, $sum, 0
    exit
.endm

narrow:
    sum_items 8
wide:
    sum_items 16
