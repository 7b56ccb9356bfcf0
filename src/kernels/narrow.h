/* The steps that also have a form on 32 bits, which does twice as many at a time. The planner proves that
 * their operands and results are int32 or float32, so that they equal bx_step. */

typedef union {
    int32_t bits;
    float real;
} narrow_word;

BX_INLINE float single(int32_t bits) {
    return (narrow_word){.bits = bits}.real;
}

BX_INLINE int32_t single_bits(float real) {
    return (narrow_word){.real = real}.bits;
}

BX_INLINE int32_t round_narrow(int32_t floored, int32_t half, int32_t sticky, bx_rounding mode) {
    return BX_ROUNDED(floored, (int32_t)((uint32_t)floored >> 31), half, sticky, mode);
}

/* Saturates at +-BX_NARROW_FLOAT_LIMIT, below which a float32 holds halves. NaN gives the lower limit. */
BX_INLINE int32_t single_to_integer(float value, bx_rounding mode) {
    const float limit = BX_NARROW_FLOAT_LIMIT, bias = 12582912.0f; /* 1.5 * 2^23: a sum's last place is 1 */
    value = value > -limit ? value : -limit;
    value = value < limit ? value : limit;
    if (mode == BX_TIES_EVEN)
        return single_bits(value + bias) - single_bits(bias);
    if (mode == BX_TOWARD_ZERO)
        return (int32_t)value;
    /* With the largest float below a half, no sum is rounded up across an integer by mistake. */
    if (mode == BX_TIES_AWAY)
        return (int32_t)(value + copysignf(0.49999997f, value));
    const float floored = floorf(value), middle = floored + 0.5f;
    const int32_t half = value >= middle ? 1 : 0,
                  sticky = (value != floored ? 1 : 0) & (value != middle ? 1 : 0);
    return round_narrow(single_bits(floored + bias) - single_bits(bias), half, sticky, mode);
}

/* A float64 quotient of two int32 is never rounded as far as the next integer. */
BX_INLINE int32_t divide_narrow(int32_t dividend, int32_t divisor, bx_rounding mode) {
    divisor = divisor > 1 ? divisor : 1;
    const int32_t truncated = (int32_t)((double)dividend / divisor), left = dividend - truncated * divisor;
    const int32_t remainder = left + (left < 0 ? divisor : 0), rest = divisor - remainder;
    return round_narrow(truncated - (left < 0), remainder >= rest, (remainder != 0) & (remainder != rest),
                        mode);
}

BX_INLINE int32_t narrow_step(bx_operation operation, int mode, int32_t a, int32_t b, int32_t c) {
    switch (operation) {
    case BX_DIVIDE:
        return divide_narrow(a, b, (bx_rounding)mode);
    case BX_SHIFT_LEFT:
        return (int32_t)((uint32_t)a << (b & 31));
    case BX_SHIFT_RIGHT: {
        const uint32_t discarded = (uint32_t)a << (~b & 31) << 1;
        return round_narrow(a >> (b & 31), (int32_t)(discarded >> 31), discarded << 1 != 0,
                            (bx_rounding)mode);
    }
    case BX_FIT:
        return mode == BX_WRAP ? ((a - b) & (c - b)) + b : (int32_t)bx_fit(a, b, c, (bx_overflow)mode);
    case BX_BIT_LENGTH: /* which is a double's exponent */
        return a > 0 ? (int32_t)((uint64_t)bx_bits(a) >> 52) - 1022 : 0;
    case BX_TO_INTEGER:
        return single_to_integer(single(a), (bx_rounding)mode);
    case BX_TO_FLOAT32_NARROW:
        return single_bits((float)a);
    case BX_FLOAT_ADD:
        return single_bits(single(a) + single(b));
    case BX_FLOAT_MULTIPLY:
        return single_bits(single(a) * single(b));
    case BX_FLOAT_DIVIDE:
        return single_bits(single(a) / single(b));
    case BX_FLOAT_MINIMUM:
        return single(b) < single(a) ? b : a;
    case BX_FLOAT_MAXIMUM:
        return single(b) > single(a) ? b : a;
    case BX_FUSED_FLOAT32:
        return single_bits(fmaf(single(a), single(b), single(c)));
    case BX_IS_NAN:
        return single(a) != single(a);
    default: /* which the compiler narrows by itself */
        return (int32_t)bx_step(operation, mode, a, b, c);
    }
}
