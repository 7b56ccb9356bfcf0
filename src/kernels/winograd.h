/* Winograd's F(2x2, 3x3) in integers: 16 products, not 36, for each patch of 2x2 outputs and piece of 3x3
 * taps. The planner's weights are four times the fractional ones, and it proves that four times a sum fits 32
 * bits. */

typedef int16_t word_vec __attribute__((vector_size(2 * BX_WINOGRAD_DEPTH)));

BX_INLINE void transform_line(word_vec *line, int step) {
    word_vec a = line[0], b = line[step], c = line[2 * step], d = line[3 * step];
    line[0] = a - c, line[step] = b + c, line[2 * step] = c - b, line[3 * step] = b - d;
}

BX_INLINE void transform_patch(char *to, int64_t position_pitch, const char *from, int64_t row_pitch,
                               int64_t pixel_pitch) {
    word_vec patch[BX_WINOGRAD_POSITIONS];
    BX_UNROLL
    for (int column = 0; column < 4; column++) {
        BX_UNROLL
        for (int row = 0; row < 4; row++)
            memcpy(&patch[4 * row + column], from + row * row_pitch + column * pixel_pitch, sizeof *patch);
        transform_line(patch + column, 4);
    }
    BX_UNROLL
    for (int row = 0; row < 4; row++) {
        transform_line(patch + 4 * row, 1);
        BX_UNROLL
        for (int column = 0; column < 4; column++, to += position_pitch)
            memcpy(to, &patch[4 * row + column], sizeof *patch);
    }
}

/* From a staged band to [position][patch][piece][channel], which the dot-product loop takes as 16 matrices.
 */
static void transform_band(const bx_convolution *convolution, const char *staged, int64_t rows, char *to) {
    const bx_winograd winograd = convolution->winograd;
    const int64_t pixel_pitch = 2 * convolution->window.channels, width = convolution->window.output_width;
    const int64_t row_pitch = convolution->staged_width * pixel_pitch;
    for (int64_t y = 0; y < rows; y += 2)
        for (int64_t x = 0; x < width; x += 2)
            for (int64_t piece = 0; piece < winograd.piece_count; piece++) {
                const char *from =
                    staged + y * row_pitch + x * pixel_pitch + ((const int32_t *)winograd.pieces)[piece];
                for (int64_t at = 0; at < pixel_pitch; at += sizeof(word_vec), to += sizeof(word_vec))
                    transform_patch(to, winograd.position_pitch, from + at, row_pitch, pixel_pitch);
            }
}

/* One patch's products, BX_TILE apart, become the sums at `corner` and those beside it that exist. */
BX_INLINE void combine_patch(int32_t *corner, int64_t width, bool has_right, bool has_below,
                             const int32_t *products, const int32_t *bias) {
    BX_UNROLL
    for (int lane = 0; lane < BX_STRIP; lane += BX_LANES) {
        vec halves[2][4];
        BX_UNROLL
        for (int column = 0; column < 4; column++) {
            const int32_t *line = products + column * BX_TILE + lane;
            vec b = load_vec(line + 4 * BX_TILE), c = load_vec(line + 8 * BX_TILE);
            halves[0][column] = load_vec(line) + b + c;
            halves[1][column] = b - c - load_vec(line + 12 * BX_TILE);
        }
        BX_UNROLL
        for (int row = 0; row < 2; row++) {
            const vec *line = halves[row];
            const vec shared = line[1] + (load_vec(bias + lane) << 2);
            int32_t *to = corner + row * width * BX_STRIP + lane;
            if (row && !has_below)
                break;
            store_vec(to, (line[0] + shared + line[2]) >> 2);
            if (has_right)
                store_vec(to + BX_STRIP, (shared - line[2] - line[3]) >> 2);
        }
    }
}

/* Fills sums[pixel][channel] for one strip and a whole band, whose transformed inputs are `band.staged`. */
static void sum_band_by_patches(tile_place band, int32_t *sums) {
    const bx_convolution *convolution = band.convolution;
    const int32_t *bias = (const int32_t *)convolution->first_bias + band.strip * BX_STRIP;
    const int64_t width = convolution->window.output_width, rows = band.rows / width;
    _Alignas(64) int32_t products[BX_WINOGRAD_POSITIONS * BX_TILE];
    int64_t y = 0, x = 0;
    for (int64_t left = (rows + 1) / 2 * ((width + 1) / 2); left > 0; left -= band.rows) {
        band.rows = bx_minimum(left, BX_TILE_ROWS);
        for (int position = 0; position < BX_WINOGRAD_POSITIONS; position++) {
            const unit_run units = segment_of(convolution, position);
            if (units.count)
                dot_tile(&band, units, products + position * BX_TILE, 1);
            else
                memset(products + position * BX_TILE, 0, (size_t)band.rows * BX_STRIP * sizeof *products);
        }
        band.pixels += band.rows;
        for (int64_t patch = 0; patch < band.rows; patch++) {
            combine_patch(sums + (y * width + x) * BX_STRIP, width, x + 1 < width, y + 1 < rows,
                          products + patch * BX_STRIP, bias);
            if ((x += 2) >= width)
                x = 0, y += 2;
        }
    }
}
