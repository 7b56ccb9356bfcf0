/* A dense layer on one pixel, straight to bytes. With no rows to share a strip's fixed costs, strips do. */

BX_INLINE void dot_strips(tile_place tile, int64_t count, int32_t *sums, bx_sum sum, bool widens_weights) {
    for (int64_t done = 0, strips; done < count; done += strips, tile.strip += strips) {
        const int32_t *bias = (const int32_t *)tile.convolution->first_bias + tile.strip * BX_STRIP;
        dot_form form = {sum, false, widens_weights, STRIP_VECS};
        dot_operands in = operands_of(&tile, (unit_run){0, tile.convolution->unit_count, bias}, form);
        in.sums_pitch = BX_STRIP;
        strips = count - done >= PIXEL_STRIPS ? PIXEL_STRIPS : 1;
        if (strips == 1)
            dot_block(&in, 0, sums + done * BX_STRIP, 1, form);
        else
            dot_block(&in, 0, sums + done * BX_STRIP, 1, (dot_form){sum, false, widens_weights, PIXEL_VECS});
    }
}

/* Whole groups of four vectors are written. */
BX_INLINE void rescale_strips(char *to, const int32_t *sums, int64_t count, const bx_rescale *rescales,
                              bx_rescale_form form, bool is_unsigned) {
    const vec lowered = splat(is_unsigned ? INT8_MIN : 0),
              flip = splat(is_unsigned ? (int32_t)0x80808080 : 0);
    for (int64_t first = 0; first < count; first += 4 / STRIP_VECS) {
        vec codes[4];
        BX_UNROLL
        for (int part = 0; part < 4; part++) {
            const int64_t strip = bx_minimum(first + part / STRIP_VECS, count - 1), v = part % STRIP_VECS;
            const rescale_lanes by = load_rescale(rescales + strip, (int)v);
            const vec scaled = scale_with_offset(sums + strip * BX_STRIP + v * BX_LANES, &by, form);
            codes[part] = vec_clamp(scaled, by.low, by.high) + lowered;
        }
        store_vec(to + first * BX_STRIP, saturate_to_bytes(codes) ^ flip);
    }
}

/* Takes as many of the strips before `end` as a tile has rows, and returns their number. */
static int64_t run_pixel(tile_place tile, int64_t end, char *const *slots) {
    const bx_convolution *convolution = tile.convolution;
    const int64_t count = bx_minimum(end - tile.strip, BX_TILE_ROWS), form = convolution->rescale_form;
    _Alignas(64) int32_t sums[BX_TILE + 1];
    if (MULTIPLIES_BYTES && convolution->sum == BX_SUM_BYTES)
        dot_strips(tile, count, sums, BX_SUM_BYTES, false);
    else if (convolution->widens_weights)
        dot_strips(tile, count, sums, BX_SUM_WORDS, true);
    else
        dot_strips(tile, count, sums, BX_SUM_WORDS, false);

    _Alignas(64) char bytes[BX_TILE];
    const bx_rescale *rescales = (const bx_rescale *)convolution->rescales + tile.strip;
#define TO_BYTES(known_form)                                                                                 \
    rescale_strips(bytes, sums, count, rescales, known_form, convolution->output_type == BX_UINT8)
    FOR_EACH_RESCALE_FORM(TO_BYTES)
#undef TO_BYTES
    copy_bytes(locate(convolution->output, slots) + first_output(&tile), bytes,
               (count - 1) * BX_STRIP + strip_of(&tile)[count - 1].channels);
    return count;
}
