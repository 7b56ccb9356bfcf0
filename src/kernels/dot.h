/* The multiply-accumulate loop on packed 32-bit units, for dense and depthwise layers alike. */

enum {
    BLOCK_VECS = BLOCK_STRIPS * STRIP_VECS,
    PIXEL_STRIPS = STRIP_VECS > 2 ? 2 : 4, /* in a block of one row */
    PIXEL_VECS = PIXEL_STRIPS * STRIP_VECS,
    MOST_ROWS = 8,                       /* in a block of any shape */
    BLOCK_SUMS = BLOCK_STRIPS * BX_TILE, /* as many flags follow them, not 0 where a sum overflowed */
};

/* Up to BX_TILE_ROWS output pixels, by one strip of channels or a few neighbouring ones. */
typedef struct {
    const bx_convolution *convolution;
    const char *staged;     /* at the first strip's input channels */
    const int32_t *weights; /* of this image's first strip */
    const int32_t *pixels;  /* each window's corner, in bytes */
    int64_t rows, strip;
    int64_t first_pixel; /* in the whole output */
} tile_place;

/* Some of each window's units, and the values that their sums start from. */
typedef struct {
    int64_t first, count;
    const int32_t *start;
} unit_run;

typedef struct {
    bx_sum sum;
    bool depthwise, widens_weights;
    int vecs;
} dot_form;

/* Copied out of the description, which for all that the compiler knows each store could change. */
typedef struct {
    const char *staged;
    const int32_t *pixels, *offsets, *weights, *start, *last_bias;
    const uint8_t *checks;
    int64_t units, strip_pitch, sums_pitch;
    int32_t low, high;
} dot_operands;

BX_INLINE const bx_strip *strip_of(const tile_place *tile) {
    return (const bx_strip *)tile->convolution->strips + tile->strip;
}

/* One of the runs into which the planner has cut the units, from 0. */
BX_INLINE unit_run segment_of(const bx_convolution *convolution, int64_t index) {
    static const int32_t zeros[BLOCK_STRIPS * BX_STRIP];
    const int32_t *edges = (const int32_t *)convolution->segments + index;
    return (unit_run){edges[0], edges[1] - edges[0], zeros};
}

BX_INLINE vec dot_unit(vec sum, vec input, vec weights, bx_sum kind) {
#ifdef BX_BYTE_INPUTS
    if (kind == BX_SUM_BYTES)
        return dot_bytes(sum, input, weights);
#endif
    (void)kind;
    return dot_words(sum, input, weights);
}

BX_INLINE vec saturate(vec sum, const dot_operands *in, vec *changed) {
    vec held = vec_clamp(sum, splat(in->low), splat(in->high));
    *changed |= held ^ sum;
    return held;
}

BX_INLINE int64_t unit_pitch(dot_form form) {
    return form.widens_weights ? BX_STRIP / 2 : BX_STRIP;
}

BX_INLINE vec load_weights(const int32_t *unit, int64_t strip_pitch, int v, dot_form form) {
    const int32_t *lanes = unit + v / STRIP_VECS * strip_pitch;
    const int lane = v % STRIP_VECS * BX_LANES;
    return form.widens_weights ? load_bytes_as_words(lanes + lane / 2) : load_vec(lanes + lane);
}

/* A block's sums, which stay in registers. */
typedef vec block_vecs[MOST_ROWS][PIXEL_VECS];

BX_INLINE bool saturates_sums(dot_form form) {
    return form.sum == BX_SUM_SATURATING || form.sum == BX_SUM_COUNTING;
}

BX_INLINE void sum_block(const dot_operands *in, int64_t first_row, block_vecs sums, block_vecs changed,
                         int rows, dot_form form) {
    const char *corners[MOST_ROWS];
    const bool saturates = saturates_sums(form);
    BX_UNROLL
    for (int row = 0; row < rows; row++) {
        corners[row] = in->staged + in->pixels[first_row + row];
        __asm__("" : "+r"(corners[row])); /* or gcc adds its two parts again for each unit */
        BX_UNROLL
        for (int v = 0; v < form.vecs; v++) {
            changed[row][v] = splat(0);
            sums[row][v] = load_vec(in->start + v * BX_LANES);
            if (saturates)
                sums[row][v] = saturate(sums[row][v], in, &changed[row][v]);
        }
    }
    const int32_t *unit = in->offsets, *unit_weights = in->weights;
    /* A transformed band is far larger than the cache. In it the next rows follow these. */
    const bool looks_ahead =
        !MULTIPLIES_BYTES && !form.depthwise && !form.widens_weights && form.sum == BX_SUM_WORDS && rows > 4;
    uintptr_t ahead = (uintptr_t)corners[rows - 1] + (uintptr_t)(in->offsets[0] + 4 * in->units);
    do {
        if (looks_ahead)
            __builtin_prefetch((const void *)(ahead += 4 * (uintptr_t)rows));
        vec weights[PIXEL_VECS];
        BX_UNROLL
        for (int v = 0; v < form.vecs; v++)
            weights[v] = load_weights(unit_weights, in->strip_pitch, v, form);
        const int64_t offset = *unit;
        BX_UNROLL
        for (int row = 0; row < rows; row++) {
            const char *input = corners[row] + offset;
            const vec shared = load_splat(input);
            BX_UNROLL
            for (int v = 0; v < form.vecs; v++) {
                vec operands = form.depthwise ? load_vec(input + v * (int)sizeof(vec)) : shared;
                sums[row][v] = dot_unit(sums[row][v], operands, weights[v], form.sum);
            }
        }
        if (saturates && in->checks[unit - in->offsets]) {
            BX_UNROLL
            for (int row = 0; row < rows; row++) {
                BX_UNROLL
                for (int v = 0; v < form.vecs; v++)
                    sums[row][v] = saturate(sums[row][v], in, &changed[row][v]);
            }
        }
        unit_weights += unit_pitch(form);
    } while (++unit != in->offsets + in->units);
}

BX_INLINE void dot_block(const dot_operands *in, int64_t first_row, int32_t *sums_out, int rows,
                         dot_form form) {
    block_vecs sums, changed;
    sum_block(in, first_row, sums, changed, rows, form);
    BX_UNROLL
    for (int row = 0; row < rows; row++) {
        BX_UNROLL
        for (int v = 0; v < form.vecs; v++) {
            vec sum = sums[row][v];
            if (saturates_sums(form))
                sum = saturate(sum + load_vec(in->last_bias + v * BX_LANES), in, &changed[row][v]);
            int32_t *to = sums_out + v / STRIP_VECS * in->sums_pitch + (first_row + row) * BX_STRIP +
                          v % STRIP_VECS * BX_LANES;
            store_vec(to, sum);
            if (form.sum == BX_SUM_COUNTING)
                store_vec(to + BLOCK_SUMS, changed[row][v]);
        }
    }
}

BX_INLINE dot_operands operands_of(const tile_place *tile, unit_run run, dot_form form) {
    const bx_convolution *convolution = tile->convolution;
    const int64_t strip_pitch = convolution->unit_count * unit_pitch(form);
    return (dot_operands){
        .staged = tile->staged,
        .pixels = tile->pixels,
        .offsets = (const int32_t *)convolution->unit_offsets + run.first,
        .weights = tile->weights + tile->strip * strip_pitch + run.first * unit_pitch(form),
        .start = run.start,
        .last_bias = (const int32_t *)convolution->last_bias + tile->strip * BX_STRIP,
        .checks = (const uint8_t *)convolution->unit_checks,
        .units = run.count,
        .strip_pitch = strip_pitch,
        .sums_pitch = BX_TILE,
        .low = (int32_t)convolution->low,
        .high = (int32_t)convolution->high,
    };
}

BX_INLINE void dot_rows(const tile_place *tile, const unit_run *run, int32_t *sums, dot_form form) {
    const dot_operands in = operands_of(tile, *run, form);
    const int64_t rows = tile->rows;
    /* The limits of a saturating sum take two registers, and each of its flags one. */
    const int most = form.sum == BX_SUM_COUNTING                       ? 2
                     : form.sum == BX_SUM_SATURATING && BLOCK_ROWS > 4 ? 4
                                                                       : BLOCK_ROWS;
    int64_t row = 0;
    for (; row + most <= rows; row += most)
        dot_block(&in, row, sums, most, form);
    for (; most > 2 && row + 2 <= rows; row += 2)
        dot_block(&in, row, sums, 2, form);
    if (row < rows)
        dot_block(&in, row, sums, 1, form);
}

/* Each form is a function of its own, or gcc would allocate its registers badly. */
#define DEFINE_DOT(name, sum, depthwise, widens_weights)                                                     \
    static __attribute__((noinline)) int name(const tile_place *tile, const unit_run *run, int32_t *sums,    \
                                              int64_t available) {                                           \
        const int strips = available >= 4 && BLOCK_STRIPS >= 4   ? 4                                         \
                           : available >= 2 && BLOCK_STRIPS >= 2 ? 2                                         \
                                                                 : 1;                                        \
        if (strips == 4)                                                                                     \
            dot_rows(tile, run, sums, (dot_form){sum, depthwise, widens_weights, 4 * STRIP_VECS});           \
        else if (strips == 2)                                                                                \
            dot_rows(tile, run, sums, (dot_form){sum, depthwise, widens_weights, 2 * STRIP_VECS});           \
        else if (sum <= BX_SUM_WORDS && fits_half_strip(strip_of(tile)->channels))                           \
            dot_rows(tile, run, sums, (dot_form){sum, depthwise, widens_weights, STRIP_VECS / 2});           \
        else                                                                                                 \
            dot_rows(tile, run, sums, (dot_form){sum, depthwise, widens_weights, STRIP_VECS});               \
        return strips;                                                                                       \
    }

DEFINE_DOT(dot_dense_bytes, BX_SUM_BYTES, false, false)
DEFINE_DOT(dot_depthwise_bytes, BX_SUM_BYTES, true, false)
DEFINE_DOT(dot_dense_words, BX_SUM_WORDS, false, false)
DEFINE_DOT(dot_depthwise_words, BX_SUM_WORDS, true, false)
DEFINE_DOT(dot_widened_words, BX_SUM_WORDS, false, true)
DEFINE_DOT(dot_dense_saturating, BX_SUM_SATURATING, false, false)
DEFINE_DOT(dot_depthwise_saturating, BX_SUM_SATURATING, true, false)
DEFINE_DOT(dot_dense_counting, BX_SUM_COUNTING, false, false)
DEFINE_DOT(dot_depthwise_counting, BX_SUM_COUNTING, true, false)

/* Fills sums[strip][row][channel] for as many of the available strips as the registers hold: its result.
 * Spare channels may be left as they were. */
BX_INLINE int dot_tile(const tile_place *tile, unit_run run, int32_t *sums, int64_t available) {
    const bx_convolution *convolution = tile->convolution;
#define DOT(kind)                                                                                            \
    (convolution->depthwise ? dot_depthwise_##kind : dot_dense_##kind)(tile, &run, sums, available)
    if (MULTIPLIES_BYTES && convolution->sum == BX_SUM_BYTES)
        return DOT(bytes);
    if (convolution->sum == BX_SUM_SATURATING)
        return DOT(saturating);
    if (convolution->sum == BX_SUM_COUNTING)
        return DOT(counting);
    return convolution->widens_weights ? dot_widened_words(tile, &run, sums, available) : DOT(words);
#undef DOT
}
