// The tanh GELU of F16 values, with a bias if BIAS is set, and with an FP8 result if FP8 is.
//
//     gelu(x) = x/2 × (1 + tanh(a c + b c³)),   where c is x clamped to ±8
//
// The rows are treated as one flat array, and dealt to the workers in groups of 4 (see dealing.s). The
// position in the bias wraps around by itself, so short rows cost no more than long ones.
//
// Slots: 9 for a group, and 1 more with a bias. The cubic goes through f16v4mix, which keeps it in F32 but
// gives it back one step later. So each step starts one group and finishes the one before. An FP8 cast
// takes the slot of the halving, which moves into the cast's exponent.
//
// The operands are 8-byte aligned, and may be anywhere. With a bias, 4 divides the columns. Nothing is read
// beyond an operand: the last steps fetch the last group again.

// Arguments. The three that describe the bias, and the scale, are passed only if they are needed.
#define RESULT 0
#define SOURCE 1
#define LAST_GROUP 2                    // its offset in the source, in bytes
#define BIASES 3
#define ROW_GROUPS 4
#define REMAINDERS 5                    // four bits for each number from 0 to 6: it modulo ROW_GROUPS
#define SCALE 6                         // 2 to the minus scale, in F32
#define DEAL (3 + 3 * BIAS + FP8)

// The frame's scratch: a word of zeros, and a word for each worker.
#define ZEROS (FRAME_SCRATCH / 8)
#define KEPT (ZEROS + 1)
#define SCRATCH_BYTES (8 + 8 * WORKERS)

#define result m0
#define source m1
#define first m2                        // 8 times the worker's number
#define groups m3
#define at m4                           // the next group's offset in the source
#define last m5
#define biases m6
#define bias_at m7
#define bias_step m8                    // in groups. It overshoots by a whole row, which may be added back
#define row_bytes m9
#define spare m10
#define half_first m11                  // 4 times the worker's number

#define work a0:1
#define other a2:3
#define x a4:5
#define limits a6                       // -8 and 8
#define factors a7                      // 1 and 0.5

#define CUBIC 0x3a622891                // b = 0.044715 a, and a = sqrt(2 / pi)
#define LIMITS 0x4800c800
#define FACTORS 0x38003c00
#define FORMAT_143 2
#define LOW(word) ((word) & 0xfffff)
#define TOP(word) ((word) & 0xfff00000)

// A main instruction that is needed only with a bias.
#if BIAS
#define BIASED(...) __VA_ARGS__
#else
#define BIASED(...) nop
#endif

entry:
#if BIAS
  #if FP8
    // FP_SCL reads 6 bits. Modulo 64, an F32's biased exponent is one less than its exponent, which is
    // just what the halving needs.
    shr $m8, $m8, 23
  #endif
    save_arguments DEAL + 1, worker, SCRATCH_BYTES
    st32 $mzero, $m0, $mzero, 2 * ZEROS
    st32 $mzero, $m0, $mzero, 2 * ZEROS + 1
    run_workers
    return
#else
    run_dealt DEAL + 1, $m5, worker, ragged_worker, SCRATCH_BYTES

ragged_worker:
    take_rest $last, $at, $spare, 4, DEAL, worker
    argument $result, RESULT
    argument $source, SOURCE
    ldconst $a0, CUBIC
    uput $TAS, $a0
    ldconst $limits, LIMITS
    ldconst $factors, FACTORS
    clear_accumulators $a0
    load_rest $a4, $a5, $source, $at, $last
    f16v4clamp $other, $x, $limits
    f16v4mul $work, $other, $other
    f16v4mul $work, $work, $other
    f16v4mix $work, $work, $other
    f16v4gacc $work
    f16v2tanh $a0, $a0
    f16v2tanh $a1, $a1
    f16v4add $work, $factors:BL, $work
    f16v4mul $x, $factors:BU, $x
    f16v4mul $work, $work, $x
    store_rest $a0, $a1, $a2, $result, $at, $last
#endif

worker:
    take_share $first, $groups, DEAL
    { brz $groups, done;                                setzi $a0, LOW(CUBIC) }
    { argument $result, RESULT;                         or $a0, $a0, TOP(CUBIC) }
    { argument $source, SOURCE;                         uput $TAS, $a0 }
    { argument $last, LAST_GROUP;                       setzi $a0, CLEAR_ACCUMULATORS }
    { mov $at, $first;                                  uput $FP_CLR, $a0 }
    { ld64step $x, $source, $at+=, WORKERS;             setzi $limits, LOW(LIMITS) }
    { min $at, $at, $last;                              or $limits, $limits, TOP(LIMITS) }
    { shr $half_first, $first, 1;                       setzi $factors, LOW(FACTORS) }
    { BIASED(argument $biases, BIASES);                 or $factors, $factors, TOP(FACTORS) }
#if FP8
    { argument $a1, SCALE;                              setzi $a0, FORMAT_143 }
    { argument $row_bytes, ROW_GROUPS;                  uput $FP_NFMT, $a0 }
    { argument $bias_at, REMAINDERS;                    uput $FP_SCL, $a1 }
#elif BIAS
    argument $row_bytes, ROW_GROUPS
    argument $bias_at, REMAINDERS
#endif
#if BIAS
    shr $bias_step, $bias_at, 4 * WORKERS
    sub $bias_step, $bias_step, $row_bytes
    shl $row_bytes, $row_bytes, 3
    shr $bias_at, $bias_at, $half_first
    and $bias_at, $bias_at, 7
    shl $bias_at, $bias_at, 3
    ld64step $other, $biases, $bias_at+=, $bias_step
    { cmpslt $spare, $bias_at, $mzero;                  f16v4add $x, $x, $other }
#endif

    // Start the first group, and fetch the second.
    { st64 $x, $mvertex_base, $first, KEPT;             f16v4clamp $other, $x, $limits }
    { ld64step $x, $source, $at+=, WORKERS;             f16v4mul $work, $other, $other }
    { BIASED(mul $spare, $spare, $row_bytes);           f16v4mul $work, $work, $other }
    { BIASED(add $bias_at, $bias_at, $spare);           f16v4mix $work, $work, $other }
#if BIAS
    ld64step $other, $biases, $bias_at+=, $bias_step
    f16v4add $x, $x, $other
#endif
    { min $at, $at, $last;                              f16v4clamp $other, $x, $limits }

    // x is the group after the one to finish, and other is x clamped. KEPT has the one to finish.
    // This is a long_repeat whose turn needs no register while it runs.
1:  min $spare, $groups, MOST_REPEATS
    sub $groups, $groups, $spare
    repeat $spare, 9 + BIAS
    { BIASED(cmpslt $spare, $bias_at, $mzero);          f16v4mul $work, $other, $other }
    { BIASED(mul $spare, $spare, $row_bytes);           f16v4mul $work, $work, $other }
    { ld64 $other, $mvertex_base, $first, KEPT;         f16v4mix $work, $work, $other }
    { st64 $x, $mvertex_base, $first, KEPT;             f16v2tanh $a0, $a0 }
    { ld64step $x, $source, $at+=, WORKERS;             f16v2tanh $a1, $a1 }
    { BIASED(add $bias_at, $bias_at, $spare);           f16v4add $work, $factors:BL, $work }
#if FP8
    { ld64 $other, $mvertex_base, $mzero, ZEROS;        f16v4mul $work, $work, $other }
    { ld64step $other, $biases, $bias_at+=, $bias_step; f16v8tof8 $work, $a0:3 }
    { st32step $a0, $half_first, $result+=, WORKERS;    f16v4add $x, $x, $other }
    { min $at, $at, $last;                              f16v4clamp $other, $x, $limits }
#elif BIAS
    { min $at, $at, $last;                              f16v4mul $other, $factors:BU, $other }
    { ld64step $other, $biases, $bias_at+=, $bias_step; f16v4mul $work, $work, $other }
    { st64step $work, $first, $result+=, WORKERS;       f16v4add $x, $x, $other }
    { nop;                                              f16v4clamp $other, $x, $limits }
#else
    { min $at, $at, $last;                              f16v4mul $other, $factors:BU, $other }
    { nop;                                              f16v4mul $work, $work, $other }
    { st64step $work, $first, $result+=, WORKERS;       f16v4clamp $other, $x, $limits }
#endif
    brnz $groups, 1b
done:
    exit
