/* Whole chains of steps that the planner has folded, on one strip of 32-bit values. */

BX_INLINE vec vec_clamp(vec value, vec low, vec high) {
    return vec_minimum(vec_maximum(value, low), high);
}

BX_INLINE wide_vec load_parity(const int64_t *field, int v, int parity) {
    return (wide_vec)load_vec(field + (parity * BX_STRIP + v * BX_LANES) / 2);
}

BX_INLINE wide_vec multiply_add(vec value, vec multiplier, const bx_rescale *rescale, int v, int parity,
                                bx_rescale_form form) {
    const wide_vec product = multiply_even(value, multiplier);
    const wide_vec addend = load_parity(rescale->addend, v, parity);
    const wide_vec correction = load_parity(rescale->correction, v, parity);
    if (form == BX_RESCALE_SIGNED)
        return product + select_negative(product, addend + correction, addend);
    if (form == BX_RESCALE_CORRECTED) {
        wide_vec tested =
            (product + load_parity(rescale->probe, v, parity)) & load_parity(rescale->mask, v, parity);
        return product + addend + (~(tested == 0) & correction);
    }
    return product + addend;
}

BX_INLINE vec scale_by_integer(vec value, const bx_rescale *rescale, int v, bx_rescale_form form) {
    const int lane = v * BX_LANES;
    vec multiplier = load_vec(rescale->multiplier + lane);
    if (form == BX_RESCALE_CORRECTED)
        value <<= load_vec(rescale->left + lane);
    vec high = high_halves(multiply_add(value, multiplier, rescale, v, 0, form),
                           multiply_add(odd_lanes(value), odd_lanes(multiplier), rescale, v, 1, form));
    return high >> load_vec(rescale->right + lane);
}

/* To nearest, ties to even, for products within +-2^22. Larger ones give values beyond that range. */
BX_INLINE vec scale_by_float32(vec value, const bx_rescale *rescale, int v) {
    typedef float float_vec __attribute__((vector_size(sizeof(vec))));
    const float_vec bias = (float_vec){0} + 12582912.0f; /* 1.5 * 2^23: the sum's last place is 1 */
    float_vec factor = (float_vec)load_vec(rescale->multiplier + v * BX_LANES);
    vec biased = (vec)(__builtin_convertvector(value, float_vec) * factor + bias);
    return vec_maximum(biased, splat(0)) - (vec)bias;
}

/* To nearest, ties away from zero, saturating at +-2^30. */
BX_INLINE vec scale_by_float64(vec value, const bx_rescale *rescale, int v) {
    int32_t lanes[BX_LANES];
    memcpy(lanes, &value, sizeof lanes);
    BX_KEEP_LOOP
    for (int lane = 0; lane < BX_LANES; lane++) {
        double product = lanes[lane] * bx_real(rescale->addend[v * BX_LANES + lane]);
        /* The largest double below a half: with it, no sum is rounded up across an integer by mistake. */
        double size = fabs(product) + 0.49999999999999994;
        lanes[lane] = (int32_t)copysign(size < 1073741824.0 ? size : 1073741824.0, product);
    }
    return load_vec(lanes);
}

BX_INLINE vec scale_vec(vec value, const bx_rescale *rescale, int v, bx_rescale_form form) {
    return form == BX_RESCALE_FLOAT32   ? scale_by_float32(value, rescale, v)
           : form == BX_RESCALE_FLOAT64 ? scale_by_float64(value, rescale, v)
                                        : scale_by_integer(value, rescale, v, form);
}

BX_INLINE vec rescale_vec(vec value, const bx_rescale *rescale, int v, bx_rescale_form form) {
    const int lane = v * BX_LANES;
    return vec_clamp(scale_vec(value, rescale, v, form) + load_vec(rescale->offset + lane),
                     load_vec(rescale->low + lane), load_vec(rescale->high + lane));
}

BX_INLINE void rescale_rows(int32_t *restrict to, const int32_t *restrict values, int64_t rows,
                            const bx_rescale *restrict rescale, bx_rescale_form form) {
    for (int64_t at = 0; at < rows * BX_STRIP; at += BX_STRIP) {
        BX_UNROLL
        for (int v = 0; v < STRIP_VECS; v++)
            store_vec(to + at + v * BX_LANES,
                      rescale_vec(load_vec(values + at + v * BX_LANES), rescale, v, form));
    }
}

/* The first `vecs` vectors of each row become bytes, `pitch` apart. Four vectors are clamped as one of bytes,
 * so this reads on to the end of a group of at most four rows. */
BX_INLINE void rescale_rows_to_bytes(char *restrict to, int64_t pitch, const int32_t *restrict values,
                                     int64_t rows, const bx_rescale *restrict rescale, bx_rescale_form form,
                                     bool is_unsigned, int vecs) {
    /* Unsigned bytes are clamped as signed ones that are 128 less. */
    const vec least = splat(is_unsigned ? 0 : INT8_MIN), lowered = splat(is_unsigned ? INT8_MIN : 0);
    vec offsets[4], lows[4], highs[4];
    BX_UNROLL
    for (int part = 0; part < 4; part++) {
        const int lane = part % vecs * BX_LANES;
        offsets[part] = load_vec(rescale->offset + lane) + lowered;
        lows[part] = vec_maximum(load_vec(rescale->low + lane), least) + lowered;
        highs[part] = load_vec(rescale->high + lane) + lowered;
    }
    const vec low = saturate_to_bytes(lows), high = saturate_to_bytes(highs);
    const vec flip = splat(is_unsigned ? (int32_t)0x80808080 : 0);
    const int group = 4 / vecs, size = vecs * BX_LANES;
    for (; rows > 0; rows -= group, values += group * BX_STRIP) {
        vec scaled[4];
        BX_UNROLL
        for (int part = 0; part < 4; part++) {
            const int v = part % vecs;
            scaled[part] = offsets[v] + scale_vec(load_vec(values + part / vecs * BX_STRIP + v * BX_LANES),
                                                  rescale, v, form);
        }
        const vec bytes = clamp_bytes(saturate_to_bytes(scaled), low, high) ^ flip;
        BX_UNROLL
        for (int row = 0; row < group; row++)
            if (row < rows)
                memcpy(to + row * pitch, (const char *)&bytes + row * size, (size_t)size);
        to += bx_minimum(group, rows) * pitch;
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
    FOR_EACH_RESCALE_FORM(TO_BYTES)
#undef TO_BYTES
}
