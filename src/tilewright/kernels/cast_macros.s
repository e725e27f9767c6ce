// What the two casts to FP8 share. Both begin with the arguments (result, source, scalar).

#define RESULT 0
#define SOURCE 1
#define EXPONENT 2
#define FP8_143 2

// Begin a cast on the supervisor. The frame gets the scalar's exponent in place of the scalar.
.macro save_cast_arguments count, worker, scratch, routine
    shr $m4, $m4, 23
    save_arguments \count, \worker, \scratch, \routine
    add $m4, $m4, -127
    st32 $m4, $m0, $mzero, EXPONENT
.endm

// Begin a cast on a worker, and load its number and the operands' addresses. Takes 5 slots.
.macro begin_cast number, result, source
    { argument $a0, EXPONENT;   setzi $a1, FP8_143 }
    { argument \result, RESULT; uput $FP_NFMT, $a1 }
    { argument \source, SOURCE; uput $FP_SCL, $a0 }
    worker_number \number
.endm

// Values that are too few for the loops, or not aligned for them, are first staged: copied over zeros in
// the frame. So nothing is cast that is not part of the source.

// Copy 8-byte `words`, then `pairs` of values, and then one value if `single` is set, from the address in
// `from` to the frame's offset in `to`. Overwrites both. Takes 3 + 2 words + 4 pairs + 2 single slots.
.macro stage from, to, words, pairs, single
    repeat \words, 2
    { ld64step $a0:1, $mzero, \from+=, 1;       fnop }
    { st64step $a0:1, $mvertex_base, \to+=, 1;  fnop }
    repeat \pairs, 4
    { ldb16step $a0, $mzero, \from+=, 1;        fnop }
    { ldb16step $a1, $mzero, \from+=, 1;        fnop }
    { nop;                                      sort4x16lo $a0, $a0, $a1 }
    { st32step $a0, $mvertex_base, \to+=, 1;    fnop }
    brz \single, .Lstaged\@
    ldz16 \from, \from, $mzero, 0
    st32 \from, $mvertex_base, \to, 0
.Lstaged\@:
.endm
