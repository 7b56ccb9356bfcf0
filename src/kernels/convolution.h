/* One task of a convolution: a band of output rows by a block of strips. */

/* How many strips from `first` on can share one pass: those of one group, or of a depthwise layer's staging.
 */
BX_INLINE int64_t neighbouring_strips(const bx_convolution *convolution, int64_t first, int64_t end) {
    const bx_strip *strips = (const bx_strip *)convolution->strips + first;
    int64_t count = 1;
    while (count < BLOCK_STRIPS && first + count < end &&
           (convolution->depthwise ? strips[count].staged_from == strips->staged_from
                                   : strips[count].input_offset == strips->input_offset))
        count++;
    return count;
}

static int64_t run_wide_tile(tile_place tile, int64_t available, char *const *slots, char *scratch) {
    const bx_convolution *convolution = tile.convolution;
    _Alignas(64) int64_t sums[BLOCK_SUMS];
    int strips = 1;
    if (convolution->sum == BX_SUM_ORDERED)
        sum_tile_in_order(&tile, sums, slots, scratch);
    else
        strips = sum_tile_in_segments(&tile, sums, available);
    for (int done = 0; done < strips; done++, tile.strip++) {
        if (convolution->sum == BX_SUM_WIDE && convolution->ordered.stage_count)
            fit_wide_sums(&tile, sums + done * BX_TILE, slots);
        finish_sums(&tile, sums + done * BX_TILE, false, slots, scratch);
    }
    return strips;
}

/* Sums and finishes one tile, and returns the number of strips that it took. */
BX_INLINE int64_t run_tile(tile_place tile, int64_t available, char *const *slots, char *scratch) {
    const bx_convolution *convolution = tile.convolution;
    if (convolution->sum == BX_SUM_ORDERED || convolution->sum == BX_SUM_WIDE)
        return run_wide_tile(tile, available, slots, scratch);
    _Alignas(64) int32_t sums[2 * BLOCK_SUMS];
    const int32_t *bias = (const int32_t *)convolution->first_bias + tile.strip * BX_STRIP;
    int strips = dot_tile(&tile, (unit_run){0, convolution->unit_count, bias}, sums, available);
    for (int done = 0; done < strips; done++, tile.strip++) {
        if (MULTIPLIES_BYTES && convolution->weight_centres)
            add_centres(&tile, sums + done * BX_TILE, scratch);
        fit_sums(&tile, sums + done * BX_TILE, sums + BLOCK_SUMS + done * BX_TILE, slots);
        finish_sums(&tile, sums + done * BX_TILE, true, slots, scratch);
    }
    return strips;
}

/* These two take a whole band, whose `rows` are all of its pixels, and return the number of strips done. */
BX_INLINE int64_t run_band(tile_place band, int64_t available, char *const *slots, char *scratch) {
#ifdef BX_HAS_STORE_SOME_BYTES
    if (finishes_directly(band.convolution))
        return run_band_directly(&band, available, slots, scratch);
#endif
    int64_t strips = 1;
    for (int64_t left = band.rows; left > 0; left -= band.rows) {
        band.rows = bx_minimum(left, BX_TILE_ROWS);
        strips = run_tile(band, available, slots, scratch);
        band.pixels += band.rows, band.first_pixel += band.rows;
    }
    return strips;
}

static int64_t run_band_by_patches(tile_place band, char *const *slots, char *scratch) {
    _Alignas(64) int32_t changed[BX_TILE];
    int32_t *sums = (int32_t *)(scratch + band.convolution->winograd.sums_at);
    band.staged = scratch + band.convolution->winograd.transformed_at;
    sum_band_by_patches(band, sums);
    for (int64_t left = band.rows; left > 0; left -= band.rows, sums += BX_TILE) {
        band.rows = bx_minimum(left, BX_TILE_ROWS);
        fit_sums(&band, sums, changed, slots);
        finish_sums(&band, sums, true, slots, scratch);
        band.first_pixel += band.rows;
    }
    return 1;
}

static void run_convolution(const void *description, char *const *slots, char *scratch, int64_t task) {
    const bx_convolution *convolution = description;
    const bx_window *window = &convolution->window;
    const int64_t block = task % convolution->strip_blocks, band = task / convolution->strip_blocks;
    const int64_t image = band / convolution->bands,
                  first_row = band % convolution->bands * convolution->band_rows;
    const int64_t rows = bx_minimum(convolution->band_rows, window->output_height - first_row);
    const int64_t pixels = rows * window->output_width;
    const int64_t first_pixel = (image * window->output_height + first_row) * window->output_width;

    const int64_t image_size = window->height * window->width * window->channels;
    const char *input = locate(convolution->input, slots) + image * image_size * convolution->input_item_size;
    const int32_t *weights =
        (const int32_t *)locate(convolution->weights, slots) + image * convolution->image_weights;
    const bool by_patches = !MULTIPLIES_BYTES && convolution->sum == BX_SUM_WINOGRAD;
    char *staged = scratch + convolution->staged_at;

    const int64_t end = bx_minimum((block + 1) * convolution->strips_per_task, convolution->strip_count);
    const int32_t *corners = (const int32_t *)convolution->corners;
    int64_t staged_from = -1, taken = 1;
    for (int64_t index = block * convolution->strips_per_task; index < end; index += taken) {
        const bx_strip *strip = (const bx_strip *)convolution->strips + index;
        const tile_place place = {convolution, staged + strip->input_offset, weights, corners, pixels, index,
                                  first_pixel};
        if (strip->staged_from != staged_from) {
            staged_from = strip->staged_from;
            stage_band(convolution, input + staged_from * convolution->input_item_size,
                       first_row * window->stride_height - window->pad_top,
                       (rows - 1) * window->stride_height + convolution->staged_span, staged);
            if (by_patches)
                transform_band(convolution, staged, rows, scratch + convolution->winograd.transformed_at);
            if (MULTIPLIES_BYTES && convolution->weight_centres)
                total_windows(place, scratch);
        }
        if (by_patches)
            taken = run_band_by_patches(place, slots, scratch);
        else if (pixels == 1 && convolution->may_join_strips)
            taken = run_pixel(place, end, slots);
        else
            taken = run_band(place, neighbouring_strips(convolution, index, end), slots, scratch);
    }
}
