/* Each element's position, and the stochastic rounding that draws on it. */

/* Positions that count up along each row, whose first ones lie `pitch` apart. */
static void number_rows(int64_t *positions, int64_t first, int64_t pitch, int64_t rows) {
    static const int64_t lanes[BX_STRIP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int64_t row = 0; row < rows; row++, first += pitch) {
        BX_UNROLL
        for (int lane = 0; lane < BX_STRIP; lane += BX_LANES / 2)
            store_vec(positions + row * BX_STRIP + lane, (vec)((wide_vec)load_vec(lanes + lane) + first));
    }
}

/* Stochastic rounding: (a * b + random bits) >> c, from and to 32 bits, for constant b and c.
 * Positions rise evenly from row to row, and so do the generator's states. */
static void dither(step_call call, int64_t key, const int64_t *positions) {
    const uint64_t advance =
        call.rows > 1 ? bx_random_state(0, positions[BX_STRIP]) - bx_random_state(0, positions[0]) : 0;
    uint64_t states[BX_STRIP];
    int64_t amounts[BX_STRIP];
    for (int lane = 0; lane < BX_STRIP; lane++) {
        /* Even lanes, then odd ones, as their products come. */
        const int place = (lane % 2 * BX_STRIP + lane) / 2;
        states[place] = bx_random_state(key, positions[lane]);
        amounts[place] = ((const int32_t *)call.c.values)[lane];
    }
    for (int64_t row = 0; row < call.rows; row++) {
        int64_t noise[BX_STRIP];
        BX_VECTOR_LOOP
        for (int lane = 0; lane < BX_STRIP; lane++) {
            noise[lane] = bx_random_output(states[lane], amounts[lane]);
            states[lane] += advance;
        }
        BX_UNROLL
        for (int v = 0; v < STRIP_VECS; v++) {
            const int64_t at = row * BX_STRIP + v * BX_LANES;
            const vec a = load_vec((const int32_t *)call.a.values + at);
            const vec b = load_vec((const int32_t *)call.b.values + v * BX_LANES);
            const wide_vec even = multiply_even(a, b) + (wide_vec)load_vec(noise + v * BX_LANES / 2);
            const wide_vec odd = multiply_even(odd_lanes(a), odd_lanes(b)) +
                                 (wide_vec)load_vec(noise + (BX_STRIP + v * BX_LANES) / 2);
            /* A left shift brings the result to the high half, or else a right one finishes it there. */
            const vec amount = load_vec((const int32_t *)call.c.values + v * BX_LANES);
            const vec left = vec_maximum(32 - amount, splat(0));
            const vec high = high_halves(even << ((wide_vec)left & 63), odd << (wide_vec)odd_lanes(left));
            store_vec((int32_t *)call.result + at, high >> (amount + left - 32));
        }
    }
}
