/* The dot-product instruction with nothing around it, which no kernel of this path can outrun. */

/* Returns the number of products. The sums go to `sink`, so that they must be computed. */
static int64_t multiply_in_registers(int64_t rounds, int32_t *sink) {
    enum {
        SUMS = BLOCK_ROWS * BLOCK_VECS,
    };
    vec sums[SUMS], input = load_vec(sink), weights = input;
    BX_UNROLL
    for (int index = 0; index < SUMS; index++)
        sums[index] = splat(index);
    for (int64_t round = 0; round < rounds; round++) {
        BX_UNROLL
        for (int index = 0; index < SUMS; index++) {
            BX_OPAQUE(input);
            sums[index] =
                dot_unit(sums[index], input, weights, MULTIPLIES_BYTES ? BX_SUM_BYTES : BX_SUM_WORDS);
        }
    }
    BX_UNROLL
    for (int index = 0; index < SUMS; index++)
        weights += sums[index];
    store_vec(sink, weights);
    return rounds * SUMS * BX_LANES * (MULTIPLIES_BYTES ? 4 : 2);
}
