/* From one strip of accumulators to the layer's outputs. */

BX_INLINE int64_t first_output(const tile_place *tile) {
    return tile->first_pixel * tile->convolution->output_channels + strip_of(tile)->first_channel;
}

/* Writes dense[row][BX_STRIP] into an NHWC tensor. */
static void store_tile(const tile_place *tile, char *tensor, const char *dense, int64_t item_size) {
    int64_t pitch = tile->convolution->output_channels * item_size,
            size = strip_of(tile)->channels * item_size;
    char *to = tensor + first_output(tile) * item_size;
    const int64_t rows = tile->rows;
#define STORE_ROWS(known_size)                                                                               \
    for (int64_t row = 0; row < rows; row++)                                                                 \
    copy_bytes(to + row * pitch, dense + row * BX_STRIP * item_size, known_size)
    if (size == BX_STRIP)
        STORE_ROWS(BX_STRIP);
    else if (size == BX_STRIP / 2)
        STORE_ROWS(BX_STRIP / 2);
    else if (size == BX_STRIP / 4)
        STORE_ROWS(BX_STRIP / 4);
    else if (size == 2 * BX_STRIP)
        STORE_ROWS(2 * BX_STRIP);
    else if (size == 4 * BX_STRIP)
        STORE_ROWS(4 * BX_STRIP);
    else
        STORE_ROWS(size);
#undef STORE_ROWS
}

static void finish_by_rescale(const tile_place *tile, const int32_t *sums, bx_address rescales, int64_t form,
                              char *output) {
    const bx_convolution *convolution = tile->convolution;
    const bx_rescale *rescale = (const bx_rescale *)rescales + tile->strip;
    char ragged[BX_TILE];
    const int64_t channels = strip_of(tile)->channels;
    const bool halved = fits_half_strip(channels), whole = channels == (halved ? BX_STRIP / 2 : BX_STRIP);
    char *to = whole ? output + first_output(tile) : ragged;
    int64_t pitch = whole ? convolution->output_channels : BX_STRIP;
    rescale_tile_to_bytes(to, pitch, sums, tile->rows, rescale, form, convolution->output_type == BX_UINT8,
                          halved);
    if (!whole)
        store_tile(tile, output, ragged, 1);
}

static void finish_by_steps(const tile_place *tile, const void *sums, bx_type type, char *const *slots,
                            char *scratch) {
    const bx_convolution *convolution = tile->convolution;
    const int64_t count = tile->rows * BX_STRIP;
    const bx_steps *steps = &convolution->steps;
    const void *bases[] = {[BX_BASE_REGISTERS] = scratch, [BX_BASE_INPUTS] = sums};
    if (steps->narrow_inputs != (type == BX_INT32)) {
        load_register(step_register(scratch, 0), steps->narrow_inputs, sums, type, count);
        bases[BX_BASE_INPUTS] = step_register(scratch, 0);
    }
    if (steps->position_register >= 0)
        number_rows(step_register(scratch, steps->position_register), first_output(tile),
                    convolution->output_channels, tile->rows);
    const void *results = run_steps_on(steps, slots, bases, tile->strip, count);
    char *output = locate(convolution->output, slots);
    if (steps->last_rescales) {
        finish_by_rescale(tile, results, steps->last_rescales, steps->last_form, output);
        return;
    }
    _Alignas(64) char dense[8 * BX_TILE];
    store_register(dense, convolution->output_type, results, steps->narrow_result, count);
    store_tile(tile, output, dense, convolution->output_item_size);
}

static void keep_accumulators(const tile_place *tile, const void *sums, bool narrow, char *accumulators) {
    const int64_t item_size = tile->convolution->accumulator_item_size;
    _Alignas(64) char converted[8 * BX_TILE];
    if (narrow != (item_size == 4)) {
        store_register(converted, narrow ? BX_INT64 : BX_INT32, sums, narrow, tile->rows * BX_STRIP);
        sums = converted;
    }
    store_tile(tile, accumulators, sums, item_size);
}

/* The sums are int32 if `narrow`, else int64. */
BX_INLINE void finish_sums(const tile_place *tile, const void *sums, bool narrow, char *const *slots,
                           char *scratch) {
    const bx_convolution *convolution = tile->convolution;
    char *accumulators = locate(convolution->accumulators, slots);
    if (accumulators)
        keep_accumulators(tile, sums, narrow, accumulators);
    if (convolution->finish == BX_FINISH_STEPS)
        finish_by_steps(tile, sums, narrow ? BX_INT32 : BX_INT64, slots, scratch);
    else if (convolution->finish == BX_FINISH_RESCALE)
        finish_by_rescale(tile, sums, convolution->rescales, convolution->rescale_form,
                          locate(convolution->output, slots));
}

/* Wraps modular sums to the accumulator's width, and counts the sums that it, or a clamp before, changed. */
BX_INLINE void fit_sums(const tile_place *tile, int32_t *restrict sums, int32_t *restrict changed,
                        char *const *slots) {
    const bx_convolution *convolution = tile->convolution;
    const int64_t count = tile->rows * BX_STRIP;
    const int shift = (int)convolution->wrap_shift;
    if (shift)
        for (int64_t i = 0; i < count; i++) {
            int32_t wrapped = (int32_t)((uint32_t)sums[i] << shift) >> shift;
            changed[i] = wrapped ^ sums[i];
            sums[i] = wrapped;
        }
    if (convolution->ordered.overflow_counter >= 0) {
        int32_t overflows = 0, channels = (int32_t)strip_of(tile)->channels;
        for (int32_t i = 0; i < (int32_t)count; i++)
            overflows += (changed[i] != 0) & ((i & (BX_STRIP - 1)) < channels);
        add_to_counter(slots, convolution->ordered.overflow_counter, overflows);
    }
}
