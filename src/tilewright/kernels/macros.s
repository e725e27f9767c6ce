// What every kernel shares: the calling convention, and starting and ending the workers.
//
// The caller is the supervisor. It sets m2 and up to the arguments, m10 to the return address and m11 to
// a stack that grows down. A kernel keeps only m11. Its frame lies just below m11, and the workers find
// it at $mvertex_base. A typical kernel is:
//
//     entry:
//         save_arguments 3, worker     // 8 + 3 cycles
//         run_workers                  // 6 cycles for each slot of the busiest worker, and 13 more
//         return                       // 11 cycles
//     worker:
//         argument $m0, 0
//         ...
//         exit
//
// `assembled.call_cycles` prices a kernel of that form.

#define WORKERS 6
#define REGION1 0x80000

// Begin a kernel on the supervisor: store `count` arguments in a new frame, which has `scratch` more bytes
// at FRAME_SCRATCH. Leaves the frame's address in m0 and the label `worker` in m1. If the compiler chooses
// among several routines, `routine` is the register with the chosen one's distance from `worker`.
#define FRAME_SCRATCH 32
.macro save_arguments count, worker, scratch=0, routine
    add $m0, $m11, -(FRAME_SCRATCH + (\scratch + 7) / 8 * 8)
    setzi $m1, \worker
  .ifnb \routine
    add $m1, $m1, \routine
  .endif
  .irp register, 2, 3, 4, 5, 6, 7, 8, 9
    .if \register - 2 < \count
    st32 $m\register, $m0, $mzero, \register - 2
    .endif
  .endr
.endm

// Run all six workers from the address in `start`, with the frame in m0, and wait for them.
.macro run_workers start=$m1
    runall \start, $m0, 0
    sync 2
.endm

.macro return
    br $m10
.endm

// Copy the last `count` bytes, from 1 to 7, and return. The chip stores only whole words, so the last one
// is merged with what was there. `source` advances by `step` words. `assembled.tail_cycles` prices it.
.macro copy_tail_and_return target, source, count, step=1
    and $m0, \count, 4
    and \count, \count, 3
    setzi $m8, 1
    brz $m0, .Lmerge\@
    ld32step $m1, $mzero, \source+=, \step
    st32step $m1, $mzero, \target+=, 1
    brnz \count, .Lmerge\@
    return
.Lmerge\@:
    shl \count, \count, 3
    ld32 $m1, \source, $mzero, 0
    ld32 $m0, \target, $mzero, 0
    shl $m8, $m8, \count
    add $m8, $m8, -1                    // a mask of the bytes that change
    and $m1, $m1, $m8
    and $m8, $m0, $m8
    add $m0, $m0, $m1
    sub $m0, $m0, $m8
    st32 $m0, \target, $mzero, 0
    return
.endm

// The rest are for workers. Each takes one slot unless it says otherwise.

// Load an argument, counting from 0, into an m or an a register.
.macro argument register, number
    ld32 \register, $mvertex_base, $mzero, \number
.endm

// The worker's number, from 0 to 5. Takes two slots.
.macro worker_number register
    get \register, $WSR
    and \register, \register, 7
.endm

// How many items a worker gets when they are dealt to the workers in turn. The argument `number` is
// `assembled.shares` of their count. Takes three slots.
.macro worker_share register, number, worker
    argument \register, \number
    sub \register, \register, \worker
    shr \register, \register, 3
.endm

// Run the next `bundles` bundles `count` times, where `count` is below 4,096. The assembler drops the fnop
// if that aligns the loop.
.macro repeat count, bundles
    { rpt \count, \bundles - 1; fnop }
.endm

// The same for any `count`, which it uses up. `end_long_repeat` follows the bundles. Each `turn` of up to
// 4,095 iterations takes four slots beside them.
#define MOST_REPEATS 4095
.macro long_repeat count, turn, bundles
99: min \turn, \count, MOST_REPEATS
    repeat \turn, \bundles
.endm

.macro end_long_repeat count, turn
    sub \count, \count, \turn
    brnz \count, 99b
.endm

// Zero the worker's accumulators. Takes two slots, and overwrites the a register `spare`.
#define CLEAR_ACCUMULATORS 8
.macro clear_accumulators spare
    setzi \spare, CLEAR_ACCUMULATORS
    uput $FP_CLR, \spare
.endm

.macro exit
    exitz $mzero
.endm
