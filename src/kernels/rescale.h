/* Whole chains of steps that the planner has folded, on one strip of 32-bit values. */

BX_INLINE vec vec_clamp(vec value, vec low, vec high) {
    return vec_minimum(vec_maximum(value, low), high);
}

/* One vector's part of a bx_rescale, copied so that it stays in registers. Pairs are the even and odd lanes'.
 */
typedef struct {
    vec left, multipliers[2], right, offset, low, high;
    wide_vec addends[2], probes[2], masks[2], corrections[2], corrected_addends[2];
    const int64_t *factors; /* of the float64 form */
} rescale_lanes;

BX_INLINE rescale_lanes load_rescale(const bx_rescale *rescale, int v) {
    const int lane = v * BX_LANES;
    const vec multiplier = load_vec(rescale->multiplier + lane);
    rescale_lanes lanes = {
        .left = load_vec(rescale->left + lane),
        .multipliers = {multiplier, odd_lanes(multiplier)},
        .right = load_vec(rescale->right + lane),
        .offset = load_vec(rescale->offset + lane),
        .low = load_vec(rescale->low + lane),
        .high = load_vec(rescale->high + lane),
        .factors = rescale->addend + lane,
    };
    BX_UNROLL
    for (int parity = 0; parity < 2; parity++) {
        const int at = (parity * BX_STRIP + lane) / 2;
        lanes.addends[parity] = (wide_vec)load_vec(rescale->addend + at);
        lanes.probes[parity] = (wide_vec)load_vec(rescale->probe + at);
        lanes.masks[parity] = (wide_vec)load_vec(rescale->mask + at);
        lanes.corrections[parity] = (wide_vec)load_vec(rescale->correction + at);
        lanes.corrected_addends[parity] = lanes.addends[parity] + lanes.corrections[parity];
    }
    return lanes;
}

BX_INLINE wide_vec multiply_add(vec value, const rescale_lanes *by, int parity, bx_rescale_form form) {
    const wide_vec product = multiply_even(value, by->multipliers[parity]);
    if (form == BX_RESCALE_SIGNED)
        return product + select_negative(product, by->corrected_addends[parity], by->addends[parity]);
    const wide_vec sum = product + by->addends[parity],
                   tested = (product + by->probes[parity]) & by->masks[parity];
    return form == BX_RESCALE_CORRECTED ? sum + (~(tested == 0) & by->corrections[parity]) : sum;
}

BX_INLINE vec scale_by_integer(vec even, vec odd, const rescale_lanes *by, bx_rescale_form form) {
    if (form == BX_RESCALE_CORRECTED)
        even <<= by->left, odd = odd_lanes(even);
    return high_halves(multiply_add(even, by, 0, form), multiply_add(odd, by, 1, form)) >> by->right;
}

/* To nearest, ties to even, for products within +-2^22. Larger ones give values beyond that range. */
BX_INLINE vec scale_by_float32(vec value, vec factor) {
    typedef float float_vec __attribute__((vector_size(sizeof(vec))));
    const float_vec bias = (float_vec){0} + 12582912.0f; /* 1.5 * 2^23: the sum's last place is 1 */
    vec biased = (vec)(__builtin_convertvector(value, float_vec) * (float_vec)factor + bias);
    return vec_maximum(biased, splat(0)) - (vec)bias;
}

/* To nearest, ties away from zero, saturating at +-2^30. */
BX_INLINE vec scale_by_float64(vec value, const int64_t *factors) {
    int32_t lanes[BX_LANES];
    memcpy(lanes, &value, sizeof lanes);
    BX_KEEP_LOOP
    for (int lane = 0; lane < BX_LANES; lane++) {
        double product = lanes[lane] * bx_real(factors[lane]);
        /* The largest double below a half: with it, no sum is rounded up across an integer by mistake. */
        double size = fabs(product) + 0.49999999999999994;
        lanes[lane] = (int32_t)copysign(size < 1073741824.0 ? size : 1073741824.0, product);
    }
    return load_vec(lanes);
}

/* The even lanes of `odd` hold the value's odd ones. */
BX_INLINE vec scale_vec(vec value, vec odd, const rescale_lanes *by, bx_rescale_form form) {
    return by->offset + (form == BX_RESCALE_UNSCALED  ? value
                         : form == BX_RESCALE_FLOAT32 ? scale_by_float32(value, by->multipliers[0])
                         : form == BX_RESCALE_FLOAT64 ? scale_by_float64(value, by->factors)
                                                      : scale_by_integer(value, odd, by, form));
}

/* Loading again from one value on costs less than moving the odd lanes down. It reads one value too many. */
BX_INLINE vec scale_with_offset(const int32_t *values, const rescale_lanes *by, bx_rescale_form form) {
    return scale_vec(load_vec(values), load_vec(values + 1), by, form);
}

/* Clamps four vectors as one of bytes. Unsigned ones are clamped as signed ones that are 128 less. */
typedef struct {
    vec lowered, low, high, flip;
} byte_limits;

/* Vector `part` of the four has the channels of vector `part % vecs` from the first strip on. */
BX_INLINE byte_limits load_byte_limits(const bx_rescale *rescales, int vecs, bool is_unsigned) {
    const vec least = splat(is_unsigned ? 0 : INT8_MIN), lowered = splat(is_unsigned ? INT8_MIN : 0);
    vec lows[4], highs[4];
    BX_UNROLL
    for (int part = 0; part < 4; part++) {
        const rescale_lanes by = load_rescale(rescales + part % vecs / STRIP_VECS, part % vecs % STRIP_VECS);
        lows[part] = vec_maximum(by.low, least) + lowered, highs[part] = by.high + lowered;
    }
    const vec flip = splat(is_unsigned ? (int32_t)0x80808080 : 0);
    return (byte_limits){lowered, saturate_to_bytes(lows), saturate_to_bytes(highs), flip};
}

BX_INLINE vec limited_bytes(const vec *four_lowered, const byte_limits *limits) {
    return clamp_bytes(saturate_to_bytes(four_lowered), limits->low, limits->high) ^ limits->flip;
}

BX_INLINE void rescale_rows(int32_t *to, const int32_t *values, int64_t rows, const bx_rescale *rescale,
                            bx_rescale_form form) {
    BX_KEEP_LOOP
    for (int v = 0; v < STRIP_VECS; v++) {
        const rescale_lanes by = load_rescale(rescale, v);
        for (int64_t at = v * BX_LANES; at < rows * BX_STRIP; at += BX_STRIP)
            store_vec(to + at, vec_clamp(scale_with_offset(values + at, &by, form), by.low, by.high));
    }
}

/* The first `vecs` vectors of each row become bytes, `pitch` apart. This reads on to the end of a group of at
 * most four rows. */
BX_INLINE void rescale_rows_to_bytes(char *to, int64_t pitch, const int32_t *values, int64_t rows,
                                     const bx_rescale *rescale, bx_rescale_form form, bool is_unsigned,
                                     int vecs) {
    const byte_limits limits = load_byte_limits(rescale, vecs, is_unsigned);
    rescale_lanes by[4];
    BX_UNROLL
    for (int part = 0; part < 4; part++) {
        by[part] = load_rescale(rescale, part % vecs);
        by[part].offset += limits.lowered;
    }
    const int group = 4 / vecs, size = vecs * BX_LANES;
    for (int64_t first = 0; first < rows; first += group) {
        vec scaled[4];
        BX_UNROLL
        for (int part = 0; part < 4; part++) {
            const int64_t row = first + part / vecs;
            scaled[part] =
                scale_with_offset(values + row * BX_STRIP + part % vecs * BX_LANES, &by[part], form);
        }
        const vec bytes = limited_bytes(scaled, &limits);
        BX_UNROLL
        for (int row = 0; row < group; row++)
            if (first + row < rows)
                memcpy(to + (first + row) * pitch, (const char *)&bytes + row * size, (size_t)size);
    }
}

#define FOR_EACH_RESCALE_FORM(CALL)                                                                          \
    switch (form) {                                                                                          \
    case BX_RESCALE_PLAIN:                                                                                   \
        CALL(BX_RESCALE_PLAIN);                                                                              \
        break;                                                                                               \
    case BX_RESCALE_SIGNED:                                                                                  \
        CALL(BX_RESCALE_SIGNED);                                                                             \
        break;                                                                                               \
    case BX_RESCALE_CORRECTED:                                                                               \
        CALL(BX_RESCALE_CORRECTED);                                                                          \
        break;                                                                                               \
    case BX_RESCALE_FLOAT32:                                                                                 \
        CALL(BX_RESCALE_FLOAT32);                                                                            \
        break;                                                                                               \
    case BX_RESCALE_FLOAT64:                                                                                 \
        CALL(BX_RESCALE_FLOAT64);                                                                            \
        break;                                                                                               \
    }

static void rescale_tile(int32_t *to, const int32_t *values, int64_t rows, const bx_rescale *rescale,
                         int64_t form) {
#define TO_VALUES(known_form) rescale_rows(to, values, rows, rescale, known_form)
    FOR_EACH_RESCALE_FORM(TO_VALUES)
#undef TO_VALUES
}

/* Writes half a strip of bytes for each row if `halved`, and else a whole one. */
static __attribute__((noinline)) void rescale_tile_to_bytes(char *to, int64_t pitch, const int32_t *values,
                                                            int64_t rows, const bx_rescale *rescale,
                                                            int64_t form, bool is_unsigned, bool halved) {
#define TO_BYTES(known_form)                                                                                 \
    STRIP_VECS > 1 && halved                                                                                 \
        ? rescale_rows_to_bytes(to, pitch, values, rows, rescale, known_form, is_unsigned,                   \
                                (STRIP_VECS + 1) / 2)                                                        \
        : rescale_rows_to_bytes(to, pitch, values, rows, rescale, known_form, is_unsigned, STRIP_VECS)
    if (form == BX_RESCALE_UNSCALED)
        TO_BYTES(BX_RESCALE_UNSCALED);
    FOR_EACH_RESCALE_FORM(TO_BYTES)
#undef TO_BYTES
}
