/* Order-free sums that can pass 32 bits: the dot-product loop takes runs of units whose sums cannot. */

/* Fills sums[strip][row][channel], and returns the number of strips. */
static int sum_tile_in_segments(const tile_place *tile, int64_t *restrict sums, int64_t available) {
    const bx_convolution *convolution = tile->convolution;
    _Alignas(64) int32_t part[BLOCK_SUMS];
    int strips = 0;
    for (int64_t segment = 0; segment < convolution->segment_count; segment++) {
        strips = dot_tile(tile, segment_of(convolution, segment), part, available);
        for (int strip = 0; strip < strips; strip++) {
            const int64_t *bias = (const int64_t *)convolution->first_bias + (tile->strip + strip) * BX_STRIP;
            int64_t *total = sums + strip * BX_TILE;
            if (segment == 0)
                for (int64_t row = 0; row < tile->rows; row++)
                    memcpy(total + row * BX_STRIP, bias, BX_STRIP * sizeof *bias);
            for (int64_t i = 0; i < tile->rows * BX_STRIP; i++)
                total[i] += part[strip * BX_TILE + i];
        }
    }
    return strips;
}

/* Wraps one strip's exact sums to the accumulator's width, and counts those that change. */
static void fit_wide_sums(const tile_place *tile, int64_t *restrict sums, char *const *slots) {
    const bx_convolution *convolution = tile->convolution;
    const int64_t low = convolution->low, high = convolution->high, channels = strip_of(tile)->channels;
    int64_t overflows = 0;
    for (int64_t i = 0, count = tile->rows * BX_STRIP; i < count; i++) {
        int64_t wrapped = bx_fit(sums[i], low, high, BX_WRAP);
        overflows += (wrapped != sums[i]) & ((i & (BX_STRIP - 1)) < channels);
        sums[i] = wrapped;
    }
    if (convolution->ordered.overflow_counter >= 0)
        add_to_counter(slots, convolution->ordered.overflow_counter, overflows);
}
