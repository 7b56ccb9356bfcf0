/* Copies a band of input rows into scratch, padded and converted, so that the sums need no bounds checks. */

typedef struct {
    int64_t input_item_size;
    int64_t element_size; /* of a staged operand: 1 or 2 */
    int64_t rows;         /* that are interleaved into one staged item */
    bool extends_sign;    /* and needs no flip or centre */
    uint16_t flip, centre;
} staging_format;

BX_INLINE uint16_t staged_element(const char *row, int64_t index, staging_format format) {
    if (format.extends_sign)
        return (uint16_t)((const int8_t *)row)[index];
    uint16_t code =
        format.input_item_size == 1 ? ((const uint8_t *)row)[index] : ((const uint16_t *)row)[index];
    return (uint16_t)((code ^ format.flip) - format.centre);
}

BX_INLINE char *stage_run(char *restrict to, const char *const *rows, int64_t count, staging_format format) {
    const char *restrict first = rows[0], *restrict second = rows[1 % format.rows];
    const char *restrict third = rows[2 % format.rows], *restrict fourth = rows[3 % format.rows];
    int64_t done = 0;
#ifdef BX_HAS_INTERLEAVE_BYTES
    for (; format.rows == 4 && done + 2 * BX_LANES <= count; done += 2 * BX_LANES) {
        const vec flip = splat((int32_t)(0x01010101u * (uint8_t)(format.flip - format.centre)));
        vec items[2];
        interleave_bytes(items, rows, done);
        store_vec(to + 4 * done, items[0] ^ flip);
        store_vec(to + 4 * done + sizeof(vec), items[1] ^ flip);
    }
#endif
    BX_INDEPENDENT_LOOP
    for (int64_t i = done; i < count; i++) {
        uint16_t a = staged_element(first, i, format), b = staged_element(second, i, format);
        uint16_t c = staged_element(third, i, format), d = staged_element(fourth, i, format);
        if (format.rows == 4) {
            uint8_t *item = (uint8_t *)to + 4 * i;
            item[0] = (uint8_t)a, item[1] = (uint8_t)b, item[2] = (uint8_t)c, item[3] = (uint8_t)d;
        } else if (format.rows == 2) {
            uint16_t *item = (uint16_t *)to + 2 * i;
            item[0] = a, item[1] = b;
        } else if (format.element_size == 2)
            ((uint16_t *)to)[i] = a;
        else
            ((uint8_t *)to)[i] = (uint8_t)a;
    }
    return to + count * format.rows * format.element_size;
}

/* Depthwise layers take a few channels at a time, so that a band stays in the cache however deep it is. */
BX_INLINE char *stage_pixels(const bx_convolution *restrict convolution, char *restrict to,
                             const char *const *rows, int64_t count, staging_format format) {
    const int64_t channels = convolution->window.channels;
    if (format.rows == 1 || convolution->staged_channels == channels)
        return stage_run(to, rows, count * channels, format);
    for (int64_t pixel = 0; pixel < count; pixel++) {
        const char *pixels[4];
        for (int64_t part = 0; part < format.rows; part++)
            pixels[part] = rows[part] + pixel * channels * format.input_item_size;
        to = stage_run(to, pixels, BX_STAGED_CHANNELS, format);
    }
    return to;
}

BX_INLINE void stage_rows(const bx_convolution *convolution, const char *image, int64_t top,
                          int64_t row_count, char *staged, staging_format format) {
    const bx_window *window = &convolution->window;
    const char *padding = (const char *)convolution->padding_row;
    const char *const padding_rows[4] = {padding, padding, padding, padding};
    int64_t left = bx_minimum(window->pad_left, convolution->staged_width);
    int64_t inside = bx_minimum(window->width, convolution->staged_width - left);
    int64_t right = convolution->staged_width - left - inside;
    int64_t input_pitch = window->width * window->channels * format.input_item_size;
    int64_t staged_pitch =
        convolution->staged_width * convolution->staged_channels * convolution->staged_item_size;

    if (format.rows == 1 && left + right == 0 && inside == window->width && top >= 0 &&
        top + row_count <= window->height) {
        const char *const whole_band[1] = {image + top * input_pitch};
        stage_run(staged, whole_band, row_count * inside * window->channels, format);
        return;
    }
    for (int64_t row = 0; row < row_count; row += convolution->staged_row_step) {
        const char *sources[4];
        for (int64_t part = 0; part < format.rows; part++) {
            int64_t y = top + row + part * convolution->interleave_pitch;
            sources[part] = y >= 0 && y < window->height ? image + y * input_pitch : padding;
        }
        char *to = staged + row * staged_pitch;
        to = stage_run(to, padding_rows, left * convolution->staged_channels, format);
        to = stage_pixels(convolution, to, sources, inside, format);
        stage_run(to, padding_rows, right * convolution->staged_channels, format);
    }
}

static __attribute__((noinline)) void stage_band(const bx_convolution *convolution, const char *image,
                                                 int64_t top, int64_t row_count, char *staged) {
    bool interleaved = convolution->interleave_pitch != 0;
    const uint16_t flip = (uint16_t)convolution->input_flip, centre = (uint16_t)convolution->input_centre;
#define STAGE(...)                                                                                           \
    stage_rows(convolution, image, top, row_count, staged, (staging_format){__VA_ARGS__, flip, centre})
    if (MULTIPLIES_BYTES && convolution->sum == BX_SUM_BYTES)
        interleaved ? STAGE(1, 1, 4, false) : STAGE(1, 1, 1, false);
    else if (flip == 0x80 && centre == 0x80)
        interleaved ? STAGE(1, 2, 2, true) : STAGE(1, 2, 1, true);
    else if (convolution->input_item_size == 1)
        interleaved ? STAGE(1, 2, 2, false) : STAGE(1, 2, 1, false);
    else
        interleaved ? STAGE(2, 2, 2, false) : STAGE(2, 2, 1, false);
#undef STAGE
}
