/* Every scalar formula of bitexact. Kernels only decide where and in which order these run.
 *
 * Integers are exact in 64 signed bits: lowering proves that no step leaves them. */
#ifndef BX_ARITHMETIC_H
#define BX_ARITHMETIC_H

#ifdef __CUDACC_RTC__ /* which has no standard headers */
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define BX_FORMULA static __device__ __forceinline__
#else
#include <math.h>
#include <stdint.h>
#define BX_FORMULA static inline __attribute__((always_inline))
#endif

typedef enum {
    BX_FLOOR,
    BX_CEILING,
    BX_TOWARD_ZERO,
    BX_TO_ODD,
    BX_TIES_UP,
    BX_TIES_DOWN,
    BX_TIES_AWAY,
    BX_TIES_TOWARD_ZERO,
    BX_TIES_EVEN,
} bx_rounding;

/* Symmetric saturation is BX_SATURATE with a raised lower limit. */
typedef enum {
    BX_WRAP,
    BX_SATURATE,
    BX_SATURATE_TO_ZERO,
} bx_overflow;

/* The one rounding routine, for integers of any width. `half` is the first discarded bit, `sticky` the OR of
 * the others, and `negative` the sign bit. */
#define BX_ROUNDED(floored, negative, half, sticky, mode)                                                    \
    ((mode) == BX_FLOOR              ? (floored)                                                             \
     : (mode) == BX_CEILING          ? (floored) + ((half) | (sticky))                                       \
     : (mode) == BX_TOWARD_ZERO      ? (floored) + (((half) | (sticky)) & (negative))                        \
     : (mode) == BX_TO_ODD           ? (floored) | (half) | (sticky)                                         \
     : (mode) == BX_TIES_UP          ? (floored) + (half)                                                    \
     : (mode) == BX_TIES_DOWN        ? (floored) + ((half) & (sticky))                                       \
     : (mode) == BX_TIES_AWAY        ? (floored) + ((half) & ((sticky) | ((negative) ^ 1)))                  \
     : (mode) == BX_TIES_TOWARD_ZERO ? (floored) + ((half) & ((sticky) | (negative)))                        \
                                     : (floored) + ((half) & ((sticky) | (floored))))

BX_FORMULA int64_t bx_round(int64_t floored, int64_t half, int64_t sticky, bx_rounding mode) {
    return BX_ROUNDED(floored, (int64_t)((uint64_t)floored >> 63), half, sticky, mode);
}

/* value * 2^amount, for amounts of 0 to 63. */
BX_FORMULA int64_t bx_shift_left(int64_t value, int64_t amount) {
    return (int64_t)((uint64_t)value << (amount & 63));
}

/* value / 2^amount, for amounts of 0 to 63. */
BX_FORMULA int64_t bx_shift_right(int64_t value, int64_t amount, bx_rounding mode) {
    uint64_t discarded = (uint64_t)value << (~amount & 63) << 1;
    return bx_round(value >> (amount & 63), (int64_t)(discarded >> 63), discarded << 1 != 0, mode);
}

BX_FORMULA int64_t bx_minimum(int64_t a, int64_t b) {
    return a < b ? a : b;
}

BX_FORMULA int64_t bx_maximum(int64_t a, int64_t b) {
    return a > b ? a : b;
}

BX_FORMULA int64_t bx_clamp(int64_t value, int64_t low, int64_t high) {
    return bx_minimum(bx_maximum(value, low), high);
}

/* What a register of range low..high holds. To wrap, the range must span a power of two. */
BX_FORMULA int64_t bx_fit(int64_t value, int64_t low, int64_t high, bx_overflow mode) {
    switch (mode) {
    case BX_WRAP:
        return (int64_t)((((uint64_t)value - (uint64_t)low) & ((uint64_t)high - (uint64_t)low)) +
                         (uint64_t)low);
    case BX_SATURATE:
        break;
    case BX_SATURATE_TO_ZERO:
        return value < low || value > high ? 0 : value;
    }
    return bx_clamp(value, low, high);
}

/* Divisors below 1 count as 1, so that no value can trap. */
BX_FORMULA int64_t bx_divide(int64_t dividend, int64_t divisor, bx_rounding mode) {
    divisor = bx_maximum(divisor, 1);
    int64_t borrow = dividend % divisor < 0;
    int64_t remainder = dividend % divisor + borrow * divisor;
    int64_t rest = divisor - remainder;
    return bx_round(dividend / divisor - borrow, remainder >= rest, remainder != 0 && remainder != rest,
                    mode);
}

/* 0 for values below 1. */
BX_FORMULA int64_t bx_bit_length(int64_t value) {
    int64_t length = 0;
    for (int64_t span = 32; span > 0; span /= 2)
        length += value >> length >> span > 0 ? span : 0;
    return length + (value > 0);
}

/* SplitMix64, seeded with `key`: the state that gives its output number counter + 1. */
BX_FORMULA uint64_t bx_random_state(int64_t key, int64_t counter) {
    return (uint64_t)key + ((uint64_t)counter + 1) * 0x9e3779b97f4a7c15u;
}

/* The top `bits` (0 to 63) of a state's output. */
BX_FORMULA int64_t bx_random_output(uint64_t state, int64_t bits) {
    state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9u;
    state = (state ^ state >> 27) * 0x94d049bb133111ebu;
    return (int64_t)((state ^ state >> 31) >> (~bits & 63) >> 1);
}

BX_FORMULA int64_t bx_random_bits(int64_t key, int64_t counter, int64_t bits) {
    return bx_random_output(bx_random_state(key, counter), bits);
}

/* A place below 2^31 rides under a 32-bit value, so that one maximum finds the first largest value. */
BX_FORMULA int64_t bx_ranking(int64_t value, int64_t place) {
    return bx_shift_left(value, 31) - place;
}

BX_FORMULA int64_t bx_ranked_place(int64_t ranking) {
    return -ranking & 0x7fffffff;
}

typedef union {
    int64_t bits;
    double real;
} bx_word;

BX_FORMULA double bx_real(int64_t bits) {
    bx_word word;
    word.bits = bits;
    return word.real;
}

BX_FORMULA int64_t bx_bits(double real) {
    bx_word word;
    word.real = real;
    return word.bits;
}

/* Rounds to an integer, saturating at +-2^50. NaN gives the lower limit. */
BX_FORMULA int64_t bx_to_integer(double value, bx_rounding mode) {
    const double limit = 1125899906842624.0;
    value = value > -limit ? value : -limit;
    value = value < limit ? value : limit;
    double floored = floor(value), middle = floored + 0.5;
    int64_t half = value >= middle ? 1 : 0;
    int64_t sticky = (value != floored ? 1 : 0) & (value != middle ? 1 : 0);
    /* Adding 1.5 * 2^52 leaves the integer in the low bits: unlike a cast, that vectorises everywhere. */
    const double bias = 6755399441055744.0;
    return bx_round(bx_bits(floored + bias) - bx_bits(bias), half, sticky, mode);
}

/* The operations of a step graph. Floats travel as the bits of a double, float32 values too. */
typedef enum {
    BX_ADD,
    BX_SUBTRACT,
    BX_MULTIPLY,
    BX_MULTIPLY_NARROW, /* both operands fit in 32 signed bits */
    BX_DIVIDE,
    BX_MINIMUM,
    BX_MAXIMUM,
    BX_SHIFT_LEFT,
    BX_SHIFT_RIGHT,
    BX_FIT,
    BX_SELECT_NEGATIVE,
    BX_DIFFERS,
    BX_BIT_LENGTH,
    BX_RANDOM_BITS,
    BX_TO_INTEGER,
    BX_TO_FLOAT32,
    BX_TO_FLOAT32_NARROW, /* the operand fits in 32 signed bits */
    BX_TO_FLOAT64,
    BX_ROUND_TO_FLOAT32,
    BX_FLOAT_ADD,
    BX_FLOAT_MULTIPLY,
    BX_FLOAT_DIVIDE,
    BX_FLOAT_MINIMUM,
    BX_FLOAT_MAXIMUM,
    BX_FUSED_FLOAT32, /* a * b + c, rounded once */
    BX_FUSED_FLOAT64,
    BX_IS_NAN,
    /* These work on memory or registers, so a back end that needs one does it itself. */
    BX_LOOKUP,
    BX_COUNT,
    BX_RESCALE,
    BX_CONVERT,
    BX_DITHER,
} bx_operation;

/* One step. A float32 sum, product or quotient is the float64 one rounded again, which is exact. */
BX_FORMULA int64_t bx_step(bx_operation operation, int mode, int64_t a, int64_t b, int64_t c) {
    switch (operation) {
    case BX_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case BX_SUBTRACT:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case BX_MULTIPLY:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case BX_MULTIPLY_NARROW:
        return (int64_t)(int32_t)a * (int32_t)b;
    case BX_DIVIDE:
        return bx_divide(a, b, (bx_rounding)mode);
    case BX_MINIMUM:
        return bx_minimum(a, b);
    case BX_MAXIMUM:
        return bx_maximum(a, b);
    case BX_SHIFT_LEFT:
        return bx_shift_left(a, b);
    case BX_SHIFT_RIGHT:
        return bx_shift_right(a, b, (bx_rounding)mode);
    case BX_FIT:
        return bx_fit(a, b, c, (bx_overflow)mode);
    case BX_SELECT_NEGATIVE:
        return a < 0 ? b : c;
    case BX_DIFFERS:
        return a != b;
    case BX_BIT_LENGTH:
        return bx_bit_length(a);
    case BX_RANDOM_BITS:
        return bx_random_bits(a, b, c);
    case BX_TO_INTEGER:
        return bx_to_integer(bx_real(a), (bx_rounding)mode);
    case BX_TO_FLOAT32:
        return bx_bits((float)a);
    case BX_TO_FLOAT32_NARROW:
        return bx_bits((float)(int32_t)a);
    case BX_TO_FLOAT64:
        return bx_bits((double)a);
    case BX_ROUND_TO_FLOAT32:
        return bx_bits((float)bx_real(a));
    case BX_FLOAT_ADD:
        return bx_bits(bx_real(a) + bx_real(b));
    case BX_FLOAT_MULTIPLY:
        return bx_bits(bx_real(a) * bx_real(b));
    case BX_FLOAT_DIVIDE:
        return bx_bits(bx_real(a) / bx_real(b));
    case BX_FLOAT_MINIMUM:
        return bx_real(b) < bx_real(a) ? b : a;
    case BX_FLOAT_MAXIMUM:
        return bx_real(b) > bx_real(a) ? b : a;
    case BX_FUSED_FLOAT32:
        return bx_bits(fmaf((float)bx_real(a), (float)bx_real(b), (float)bx_real(c)));
    case BX_FUSED_FLOAT64:
        return bx_bits(fma(bx_real(a), bx_real(b), bx_real(c)));
    case BX_IS_NAN:
        return bx_real(a) != bx_real(a) ? 1 : 0;
    case BX_LOOKUP:
    case BX_COUNT:
    case BX_RESCALE:
    case BX_CONVERT:
    case BX_DITHER:
        break;
    }
    return a;
}

#endif
