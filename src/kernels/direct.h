/* Where a vector is a whole strip, plain sums are finished in their registers, and pass through no tile. */

typedef struct {
    byte_limits limits;
    int32_t *accumulators; /* the band's first; these three can be NULL */
    char *bytes;
    const int32_t *totals;
    const int32_t *centres;
    const bx_rescale *rescales;
    int64_t form, pitch, channels; /* the last are those of the block */
} direct_finish;

BX_INLINE bool finishes_directly(const bx_convolution *convolution) {
    const int64_t form = convolution->rescale_form;
    const bool plain = !convolution->wrap_shift && convolution->ordered.overflow_counter < 0;
    const bool rescales =
        convolution->finish == BX_FINISH_RESCALE &&
        (form == BX_RESCALE_PLAIN || form == BX_RESCALE_SIGNED || form == BX_RESCALE_FLOAT32);
    return (convolution->sum == BX_SUM_BYTES ||
            (convolution->sum == BX_SUM_WORDS && convolution->depthwise)) &&
           plain && convolution->accumulator_item_size == 4 &&
           (rescales || convolution->finish == BX_FINISH_NOTHING);
}

BX_INLINE void scale_block(block_vecs sums, const direct_finish *out, int rows, int vecs,
                           bx_rescale_form form) {
    BX_UNROLL
    for (int v = 0; v < vecs; v++) {
        rescale_lanes by = load_rescale(out->rescales + v, 0);
        by.offset += out->limits.lowered;
        BX_UNROLL
        for (int row = 0; row < rows; row++)
            sums[row][v] = scale_vec(sums[row][v], odd_lanes(sums[row][v]), &by, form);
    }
}

BX_INLINE void store_block_bytes(char *to, block_vecs scaled, const direct_finish *out, int rows, int vecs) {
    const int group = 4 / vecs, size = vecs * BX_STRIP;
    BX_UNROLL
    for (int first = 0; first < rows; first += group) {
        vec four[4];
        BX_UNROLL
        for (int part = 0; part < 4; part++)
            four[part] = scaled[bx_minimum(first + part / vecs % group, rows - 1)][part % vecs];
        const vec bytes = limited_bytes(four, &out->limits);
        if (group > 1 && first + group <= rows && out->pitch == size && out->channels == size) {
            store_vec(to + first * size, bytes); /* its rows are neighbours */
            continue;
        }
        BX_UNROLL
        for (int row = 0; row < group; row++)
            if (first + row < rows)
                store_some_bytes(to + (first + row) * out->pitch, bytes, row * size, size, out->channels);
    }
}

BX_INLINE void direct_block(const dot_operands *in, const direct_finish *out, int64_t first_row, int rows,
                            dot_form form) {
    block_vecs sums, unused;
    sum_block(in, first_row, sums, unused, rows, form);
    if (!form.depthwise && out->totals) {
        BX_UNROLL
        for (int row = 0; row < rows; row++) {
            BX_UNROLL
            for (int v = 0; v < form.vecs; v++)
                sums[row][v] += load_vec(out->centres + v * BX_STRIP) *
                                load_vec(out->totals + (first_row + row) * BX_STRIP);
        }
    }
    if (out->accumulators) {
        const int64_t last_size = 4 * (out->channels - (form.vecs - 1) * BX_STRIP);
        BX_UNROLL
        for (int row = 0; row < rows; row++) {
            int32_t *to = out->accumulators + (first_row + row) * out->pitch;
            BX_UNROLL
            for (int v = 0; v < form.vecs - 1; v++)
                store_vec(to + v * BX_STRIP, sums[row][v]);
            store_some_bytes(to + (form.vecs - 1) * BX_STRIP, sums[row][form.vecs - 1], 0, sizeof(vec),
                             last_size);
        }
    }
    if (!out->bytes)
        return;
    if (out->form == BX_RESCALE_PLAIN)
        scale_block(sums, out, rows, form.vecs, BX_RESCALE_PLAIN);
    else if (out->form == BX_RESCALE_SIGNED)
        scale_block(sums, out, rows, form.vecs, BX_RESCALE_SIGNED);
    else
        scale_block(sums, out, rows, form.vecs, BX_RESCALE_FLOAT32);
    store_block_bytes(out->bytes + first_row * out->pitch, sums, out, rows, form.vecs);
}

BX_INLINE void direct_rows(const tile_place *band, char *const *slots, const char *scratch, dot_form form) {
    const bx_convolution *convolution = band->convolution;
    const int32_t *bias = (const int32_t *)convolution->first_bias + band->strip * BX_STRIP;
    const dot_operands in = operands_of(band, (unit_run){0, convolution->unit_count, bias}, form);
    direct_finish out = {
        .form = convolution->rescale_form,
        .pitch = convolution->output_channels,
        .channels = (form.vecs - 1) * BX_STRIP + strip_of(band)[form.vecs - 1].channels,
    };
    int32_t *accumulators = (int32_t *)locate(convolution->accumulators, slots);
    if (accumulators)
        out.accumulators = accumulators + first_output(band);
    if (convolution->weight_centres) {
        out.totals = (const int32_t *)(scratch + convolution->totals_at);
        out.centres = (const int32_t *)convolution->weight_centres + band->strip * BX_STRIP;
    }
    if (convolution->finish == BX_FINISH_RESCALE) {
        out.bytes = locate(convolution->output, slots) + first_output(band);
        out.rescales = (const bx_rescale *)convolution->rescales + band->strip;
        out.limits = load_byte_limits(out.rescales, form.vecs, convolution->output_type == BX_UINT8);
    }
    const int most = form.vecs == 1 ? MOST_ROWS : BLOCK_ROWS;
    const int64_t rows = band->rows;
    int64_t row = 0;
    for (; row + most <= rows; row += most)
        direct_block(&in, &out, row, most, form);
    for (; row + 2 <= rows; row += 2)
        direct_block(&in, &out, row, 2, form);
    if (row < rows)
        direct_block(&in, &out, row, 1, form);
}

#define DEFINE_DIRECT(name, sum, depthwise, strips)                                                          \
    static __attribute__((noinline)) void name(const tile_place *band, char *const *slots,                   \
                                               const char *scratch) {                                        \
        direct_rows(band, slots, scratch, (dot_form){sum, depthwise, false, strips});                        \
    }

DEFINE_DIRECT(direct_dense_1, BX_SUM_BYTES, false, 1)
DEFINE_DIRECT(direct_dense_2, BX_SUM_BYTES, false, 2)
DEFINE_DIRECT(direct_dense_3, BX_SUM_BYTES, false, 3)
DEFINE_DIRECT(direct_dense_4, BX_SUM_BYTES, false, 4)
DEFINE_DIRECT(direct_depthwise_bytes_1, BX_SUM_BYTES, true, 1)
DEFINE_DIRECT(direct_depthwise_bytes_2, BX_SUM_BYTES, true, 2)
DEFINE_DIRECT(direct_depthwise_words_1, BX_SUM_WORDS, true, 1)
DEFINE_DIRECT(direct_depthwise_words_2, BX_SUM_WORDS, true, 2)

static int64_t run_band_directly(const tile_place *band, int64_t available, char *const *slots,
                                 char *scratch) {
    static void (*const kernels[][BLOCK_STRIPS])(const tile_place *, char *const *, const char *) = {
        {direct_dense_1, direct_dense_2, direct_dense_3, direct_dense_4},
        {direct_depthwise_bytes_1, direct_depthwise_bytes_2},
        {direct_depthwise_words_1, direct_depthwise_words_2},
    };
    const bx_convolution *convolution = band->convolution;
    const int64_t strips = convolution->depthwise ? bx_minimum(available, 2) : available;
    kernels[convolution->depthwise + (convolution->sum == BX_SUM_WORDS)][strips - 1](band, slots, scratch);
    return strips;
}
