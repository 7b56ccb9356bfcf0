/* A linear estimate of steps on two bytes. The planner bounds its error, so it knows when it is exact. */

/* Whether every result is certain. The run is at least a vector of bytes long. */
BX_INLINE bool estimate_run(char *to, const bx_estimate *estimate, const char *a, const char *b,
                            int64_t count) {
    const bx_estimate form = *estimate;
    const int32_t fraction = (1 << form.shift) - 1;
    vec nearest_next = splat(0);
    FOR_EACH_PIECE(at, count, (int64_t)sizeof(vec)) {
        const vec first = load_vec(a + at) ^ form.flips[0], second = load_vec(b + at) ^ form.flips[1];
        vec bytes = splat(0);
        /* Each lane works through its own four bytes, so nothing needs shuffling. */
        BX_UNROLL
        for (int bit = 0; bit < 32; bit += 8) {
            const vec total = (first >> bit & 255) * form.factors[0] +
                              (second >> bit & 255) * form.factors[1] + form.addend;
            nearest_next = vec_maximum(nearest_next, total & fraction);
            bytes |= vec_clamp(total >> form.shift, splat(form.low), splat(form.high)) << bit;
        }
        bytes ^= form.flips[2];
        store_vec(to + at, bytes);
    }
    const wide_vec doubtful = (wide_vec)(nearest_next > fraction - form.error);
    int64_t any = 0;
    for (int lane = 0; lane < BX_LANES / 2; lane++)
        any |= doubtful[lane];
    return !any;
}
