// The frame of every elementwise kernel. `elementwise_template.py` defines three macros for it:
//
//     begin            loads the addresses, the scalar and the first operand's first group
//     one_group        BUNDLES bundles that compute and store a group, and fetch the next of the first operand
//     the_rest         the same arithmetic for the elements after the last whole group
//
// Arguments: the result, each operand, the scalar if there is one, and the deal (see dealing.s).
//
// Registers, for floats (`integers_asm.py` has those for integers and booleans):
//     m0 to m5   the result's address and the operands', which advance
//     m6, m7     where the worker starts in an operand whose groups have 8 bytes, and in one with 4
//     m8         its groups
//     a0:1       the first operand, fetched a step ahead
//     a2:3       any other operand, or a stage's temporary
//     a4:5       the result so far
//     a6:7       the scalar, in every lane
//
// Slots: for each group, one for each load and for the store. Arithmetic rides in the same bundles, and
// adds slots only where there is more of it. So 4 sums of F16 take 3 slots.
//
// The operands are 8-byte aligned, and may be anywhere. For floats, the 48 bytes after the first one are
// readable.

#define DEAL (ARGUMENTS - 1)

entry:
    run_dealt ARGUMENTS, DEAL_REGISTER, worker, ragged_worker

ragged_worker:
    take_rest $m6, $m7, $m8, LANES, DEAL, worker
    the_rest
worker:
    take_share $m6, $m8, DEAL
    begin
    long_repeat $m8, $m9, BUNDLES
    one_group
    end_long_repeat $m8, $m9
    exit
