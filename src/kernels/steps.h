/* The step machine: each instruction is one vectorised loop over a tile of values.
 * It always computes whole rows of BX_STRIP; every step is harmless on whatever the spare lanes hold. */
#include "narrow.h"

/* Offsets count values, which have 32 bits for a narrow instruction and 64 otherwise. */
typedef struct {
    const void *values;
    int64_t row_stride; /* 0 for constants */
} step_operand;

typedef struct {
    void *result;
    step_operand a, b, c;
    int64_t rows;
} step_call;

BX_INLINE void *step_register(char *scratch, int64_t index) {
    return (int64_t *)scratch + index * BX_TILE;
}

BX_INLINE step_operand find_operand(bx_source source, const void *const *bases, int64_t strip) {
    const uintptr_t first = (uintptr_t)bases[source.base] + source.offset;
    return (step_operand){(const char *)first + strip * source.strip_size, source.row_stride};
}

#define DEFINE_APPLY(name, type, formula)                                                                    \
    BX_INLINE void name##_to_rows(type *restrict result, const type *restrict a, const type *restrict b,     \
                                  const type *restrict c, step_call call, bx_operation operation,            \
                                  int mode) {                                                                \
        for (const type *end = result + call.rows * BX_STRIP; result != end; result += BX_STRIP) {           \
            BX_VECTOR_LOOP                                                                                   \
            for (int lane = 0; lane < BX_STRIP; lane++)                                                      \
                result[lane] = formula(operation, mode, a[lane], b[lane], c[lane]);                          \
            a += call.a.row_stride, b += call.b.row_stride, c += call.c.row_stride;                          \
        }                                                                                                    \
    }                                                                                                        \
    BX_INLINE void name(step_call call, bx_operation operation, int mode) {                                  \
        name##_to_rows(call.result, call.a.values, call.b.values, call.c.values, call, operation, mode);     \
    }

DEFINE_APPLY(apply_narrow, int32_t, narrow_step)
DEFINE_APPLY(apply_wide, int64_t, bx_step)

/* Told that a shift's amounts are constants, the compiler prepares them once and not for each row. */
BX_INLINE void apply(step_call call, bx_operation operation, int mode, bool narrow) {
    if ((operation == BX_SHIFT_LEFT || operation == BX_SHIFT_RIGHT) && call.b.row_stride == 0) {
        call.b.row_stride = 0;
        narrow ? apply_narrow(call, operation, mode) : apply_wide(call, operation, mode);
    } else
        narrow ? apply_narrow(call, operation, mode) : apply_wide(call, operation, mode);
}

static void multiply_narrow(step_call call) {
    const int64_t *a = call.a.values, *b = call.b.values;
    for (int64_t row = 0; row < call.rows; row++, a += call.a.row_stride, b += call.b.row_stride) {
        BX_UNROLL
        for (int lane = 0; lane < BX_STRIP; lane += BX_LANES / 2) {
            wide_vec product = multiply_even(load_vec(a + lane), load_vec(b + lane));
            memcpy((int64_t *)call.result + row * BX_STRIP + lane, &product, sizeof product);
        }
    }
}

#define WITH_MODE(known_mode)                                                                                \
    case known_mode:                                                                                         \
        apply(call, operation, known_mode, narrow);                                                          \
        break;

BX_INLINE void apply_rounding(step_call call, bx_operation operation, int mode, bool narrow) {
    switch (mode) {
        WITH_MODE(BX_FLOOR)
        WITH_MODE(BX_CEILING)
        WITH_MODE(BX_TOWARD_ZERO)
        WITH_MODE(BX_TO_ODD)
        WITH_MODE(BX_TIES_UP)
        WITH_MODE(BX_TIES_DOWN)
        WITH_MODE(BX_TIES_AWAY)
        WITH_MODE(BX_TIES_TOWARD_ZERO)
        WITH_MODE(BX_TIES_EVEN)
    }
}

BX_INLINE void apply_overflow(step_call call, bx_operation operation, int mode, bool narrow) {
    switch (mode) {
        WITH_MODE(BX_WRAP)
        WITH_MODE(BX_SATURATE)
        WITH_MODE(BX_SATURATE_TO_ZERO)
    }
}

#define VECTORISED(known_operation, narrow)                                                                  \
    case known_operation:                                                                                    \
        apply(call, known_operation, 0, narrow);                                                             \
        break;

/* Whether it is one of the operations that have both widths. */
BX_INLINE bool apply_common(step_call call, bx_operation operation, int mode, bool narrow) {
    switch (operation) {
        VECTORISED(BX_ADD, narrow)
        VECTORISED(BX_SUBTRACT, narrow)
        VECTORISED(BX_MINIMUM, narrow)
        VECTORISED(BX_MAXIMUM, narrow)
        VECTORISED(BX_SHIFT_LEFT, narrow)
        VECTORISED(BX_SELECT_NEGATIVE, narrow)
        VECTORISED(BX_DIFFERS, narrow)
        VECTORISED(BX_TO_FLOAT32_NARROW, narrow)
        VECTORISED(BX_FLOAT_ADD, narrow)
        VECTORISED(BX_FLOAT_MULTIPLY, narrow)
        VECTORISED(BX_FLOAT_DIVIDE, narrow)
        VECTORISED(BX_FLOAT_MINIMUM, narrow)
        VECTORISED(BX_FLOAT_MAXIMUM, narrow)
        VECTORISED(BX_FUSED_FLOAT32, narrow)
        VECTORISED(BX_IS_NAN, narrow)
    case BX_SHIFT_RIGHT:
        apply_rounding(call, BX_SHIFT_RIGHT, mode, narrow);
        break;
    case BX_TO_INTEGER:
        apply_rounding(call, BX_TO_INTEGER, mode, narrow);
        break;
    case BX_FIT:
        apply_overflow(call, BX_FIT, mode, narrow);
        break;
    default:
        return false;
    }
    return true;
}

static void apply_wide_formula(step_call call, bx_operation operation, int mode) {
    switch (operation) {
        VECTORISED(BX_MULTIPLY, false)
        VECTORISED(BX_RANDOM_BITS, false)
        VECTORISED(BX_TO_FLOAT64, false)
        VECTORISED(BX_ROUND_TO_FLOAT32, false)
    case BX_MULTIPLY_NARROW:
        multiply_narrow(call);
        break;
    default:
        if (!apply_common(call, operation, mode, false))
            apply_wide(call, operation, mode);
    }
}

static void apply_narrow_formula(step_call call, bx_operation operation, int mode) {
    if (operation == BX_MULTIPLY_NARROW)
        apply_narrow(call, BX_MULTIPLY_NARROW, 0);
    else if (operation == BX_BIT_LENGTH)
        apply_narrow(call, BX_BIT_LENGTH, 0);
    else if (operation == BX_DIVIDE)
        apply_rounding(call, BX_DIVIDE, mode, true);
    else
        apply_common(call, operation, mode, true);
}

static void look_up(int32_t *restrict result, const int32_t *restrict index, const bx_instruction *step,
                    int64_t count) {
    const int32_t *restrict table = (const int32_t *)step->table, last = (int32_t)step->table_length - 1;
    for (int64_t i = 0; i < count; i++)
        result[i] = table[bx_clamp(index[i], 0, last)];
}

static void look_up_wide(int64_t *restrict result, const int64_t *restrict index, const bx_instruction *step,
                         int64_t count) {
    for (int64_t i = 0; i < count; i++)
        result[i] = ((const int64_t *)step->table)[bx_clamp(index[i], 0, step->table_length - 1)];
}

#include "dither.h"

static int32_t count_flags(const int32_t *flags, int64_t count) {
    int32_t total = 0;
    for (int64_t i = 0; i < count; i++)
        total += flags[i];
    return total;
}

/* Runs the steps on the first `count` values of the input registers, and returns the results. */
static const void *run_steps_on(const bx_steps *steps, char *const *slots, const void *const *bases,
                                int64_t strip, int64_t count) {
    const bx_instruction *instructions = (const bx_instruction *)steps->instructions;
    const int64_t rows = (count + BX_STRIP - 1) / BX_STRIP;
    char *scratch = (char *)bases[BX_BASE_REGISTERS];
    for (int64_t index = 0; index < steps->length; index++) {
        const bx_instruction *step = &instructions[index];
        const bx_operation operation = (bx_operation)step->operation;
        step_call call = {step_register(scratch, operation == BX_COUNT ? 0 : step->result),
                          find_operand(step->a, bases, strip), find_operand(step->b, bases, strip),
                          find_operand(step->c, bases, strip), rows};
        if (operation < BX_LOOKUP && step->narrow)
            apply_narrow_formula(call, operation, (int)step->mode);
        else if (operation < BX_LOOKUP)
            apply_wide_formula(call, operation, (int)step->mode);
        else if (operation == BX_COUNT)
            add_to_counter(slots, step->result, count_flags(call.a.values, count));
        else if (operation == BX_RESCALE)
            rescale_tile(call.result, call.a.values, rows, (const bx_rescale *)step->table + strip,
                         step->mode);
        else if (operation == BX_DITHER)
            dither(call, *(const int64_t *)step->table, step_register(scratch, steps->position_register));
        else if (operation == BX_CONVERT && step->narrow)
            store_register(call.result, step->mode, call.a.values, false, rows * BX_STRIP);
        else if (operation == BX_CONVERT)
            load_register(call.result, false, call.a.values, step->mode, rows * BX_STRIP);
        else if (step->narrow)
            look_up(call.result, call.a.values, step, count);
        else
            look_up_wide(call.result, call.a.values, step, count);
    }
    return find_operand(steps->result, bases, 0).values;
}

BX_INLINE const void *run_steps(const bx_steps *steps, char *const *slots, char *scratch, int64_t strip,
                                int64_t count) {
    return run_steps_on(steps, slots, (const void *[]){NULL, scratch}, strip, count);
}
