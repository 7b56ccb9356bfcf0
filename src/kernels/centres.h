/* Weights that fit bytes only less a centre, as those with a zero point do. Each sum then lacks its channel's
 * centre times its window's total, which a last strip of weights that are all 1 gives. */

static void total_windows(tile_place band, char *scratch) {
    const bx_convolution *convolution = band.convolution;
    band.weights += convolution->strip_count * convolution->unit_count * BX_STRIP;
    band.strip = 0; /* the widest */
    dot_tile(&band, segment_of(convolution, 0), (int32_t *)(scratch + convolution->totals_at), 1);
}

static void add_centres(const tile_place *tile, int32_t *sums, const char *scratch) {
    const bx_convolution *convolution = tile->convolution;
    const int64_t first_row = tile->pixels - (const int32_t *)convolution->corners;
    const int32_t *totals = (const int32_t *)(scratch + convolution->totals_at) + first_row * BX_STRIP;
    for (int lane = 0; lane < BX_STRIP; lane += BX_LANES) {
        const vec centres =
            load_vec((const int32_t *)convolution->weight_centres + tile->strip * BX_STRIP + lane);
        for (int64_t at = lane, end = tile->rows * BX_STRIP; at < end; at += BX_STRIP)
            store_vec(sums + at, load_vec(sums + at) + centres * load_vec(totals + at));
    }
}
