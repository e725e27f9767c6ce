// Macros for kernels that treat their operands as flat arrays.
//
// A *group* is the few elements that one step of the loop handles. Groups are dealt to the workers in
// turn, so worker w takes groups w, w + 6 and so on. The *rest* are the elements after the last whole group.
// Worker 5, which has the fewest groups, takes them. It fills its spare lanes with copies of the last
// element, so that no arithmetic is ever done on bytes that are not the operand's.
//
// One argument, the *deal*, describes all this. It is 8 times `assembled.shares` of the groups, plus the rest.

// The supervisor's whole part. The deal is the last of the `count` arguments, and is in the register `deal`.
.macro run_dealt count, deal, worker, ragged_worker, scratch=0
    save_arguments \count, \worker, \scratch
    and $m2, \deal, 7
    brnz $m2, 1f
    run_workers
    return
1:  setzi $m1, \ragged_worker
    run_workers
    return
.endm

// Set `first` to 8 times the worker's number, and `groups` to how many it has. Takes 6 slots.
.macro take_share first, groups, deal_argument
    worker_number \first
    shl \first, \first, 3
    argument \groups, \deal_argument
    sub \groups, \groups, \first
    shr \groups, \groups, 6
.endm

// Send every worker but the last to `others`. For the last, set `last` to the index of the last element,
// and `pair` to twice the index of the rest's first element, or to a negative number if that is also its last.
// Takes 16 slots, and one more for a rest of one. The others take 4.
.macro take_rest last, pair, spare, lanes, deal_argument, others
    worker_number \spare
    cmpeq \spare, \spare, WORKERS - 1
    brz \spare, \others
    argument \last, \deal_argument
    shr \pair, \last, 3
    add \pair, \pair, -7                // 8q + r
    shr \spare, \pair, 3
    mul \spare, \spare, -2
    add \pair, \pair, \spare            // 6q + r groups
    mul \pair, \pair, \lanes
    and \spare, \last, 7
    add \spare, \spare, -1
    add \last, \pair, \spare
    shl \pair, \pair, 1
    brnz \spare, 1f
    add \pair, $mzero, -1
1:
.endm

// Load a rest of 1 to 3 F16 into the registers `low` and `high`. Takes 3 slots, or 4 if there is a pair.
.macro load_rest low, high, base, pair, last
    ldb16 \high, \base, $mzero, \last
    mov \low, \high
    brneg \pair, 1f
    ld32 \low, \base, \pair, 0
1:
.endm

// Store the F16 in the low half of `value` at the even index `last`. The chip stores whole words, so this
// writes the other half back as it was. Overwrites `old` and `last`, and takes 4 slots.
.macro store_low_half value, old, base, last
    shr \last, \last, 1
    ld32 \old, \base, $mzero, \last
    sort4x16hi \old, \value\():BL, \old
    st32 \old, \base, $mzero, \last
.endm

// Store a rest of 1 to 3 F16. Takes 3 slots, 1 more if there is a pair, and 4 more if the count is odd.
.macro store_rest low, high, old, base, pair, last
    brneg \pair, 1f
    st32 \low, \base, \pair, 0
1:  and \pair, \last, 1
    brnz \pair, 2f
    store_low_half \high, \old, \base, \last
2:
.endm
