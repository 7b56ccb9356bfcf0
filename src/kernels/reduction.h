/* Sums and maxima over the part of each window that lies inside the image, which is never empty. */

typedef struct {
    const char *corner;
    int64_t rows, columns, row_stride, channels;
} window_taps;

/* Combines a term of each tap into `out`. With one channel the taps themselves are the vector. */
#define COMBINE_TAPS(type, out_type, term, combine)                                                          \
    do {                                                                                                     \
        out_type *restrict out = output;                                                                     \
        for (int64_t row = 0; row < taps.rows; row++) {                                                      \
            const type *restrict line = (const type *)taps.corner + row * taps.row_stride;                   \
            int32_t column = 0;                                                                              \
            if (row == 0) {                                                                                  \
                for (int64_t channel = 0; channel < taps.channels; channel++)                                \
                    out[channel] = term(line[channel], 0);                                                   \
                column += taps.channels > 1;                                                                 \
            }                                                                                                \
            if (taps.channels == 1) {                                                                        \
                out_type total = row ? *out : START_##combine;                                               \
                for (; column < (int32_t)taps.columns; column++)                                             \
                    total = combine(total, term(line[column], column));                                      \
                *out = total;                                                                                \
            }                                                                                                \
            for (; column < taps.columns; column++)                                                          \
                for (int64_t channel = 0; channel < taps.channels; channel++)                                \
                    out[channel] =                                                                           \
                        combine(out[channel], term(line[column * taps.channels + channel], column));         \
        }                                                                                                    \
    } while (0)

#define PLUS(a, b) ((a) + (b))
#define START_PLUS 0
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define START_LARGER *out
#define ITSELF(value, column) (value)

/* bx_ranking in 32 bits, for values of up to 16 and short rows. */
enum {
    SHORT_ROW = 1 << 15
};
#define RANKED(value, column) ((value) * SHORT_ROW - (column))

/* An arg-max window is one row. */
#define DEFINE_REDUCE(type)                                                                                  \
    static void reduce_##type(int64_t reducer, window_taps taps, void *output) {                             \
        int32_t *places = output;                                                                            \
        if (reducer == BX_REDUCE_SUM)                                                                        \
            COMBINE_TAPS(type, int32_t, ITSELF, PLUS);                                                       \
        else if (reducer == BX_REDUCE_WIDE_SUM)                                                              \
            COMBINE_TAPS(type, int64_t, ITSELF, PLUS);                                                       \
        else if (reducer == BX_REDUCE_MAXIMUM)                                                               \
            COMBINE_TAPS(type, type, ITSELF, LARGER);                                                        \
        else if (sizeof(type) < 4 && taps.columns <= SHORT_ROW) {                                            \
            COMBINE_TAPS(type, int32_t, RANKED, LARGER);                                                     \
            for (int64_t channel = 0; channel < taps.channels; channel++)                                    \
                places[channel] = -places[channel] & (SHORT_ROW - 1);                                        \
        } else                                                                                               \
            for (int64_t channel = 0; channel < taps.channels; channel++) {                                  \
                const type *line = (const type *)taps.corner + channel;                                      \
                int64_t best = INT64_MIN;                                                                    \
                for (int64_t column = 0; column < taps.columns; column++)                                    \
                    best = bx_maximum(best, bx_ranking(line[column * taps.channels], column));               \
                places[channel] = (int32_t)bx_ranked_place(best);                                            \
            }                                                                                                \
    }

DEFINE_REDUCE(int8_t)
DEFINE_REDUCE(uint8_t)
DEFINE_REDUCE(int16_t)
DEFINE_REDUCE(uint16_t)
DEFINE_REDUCE(int32_t)

static void (*const reducers[])(int64_t reducer, window_taps taps, void *output) = {
    [BX_INT8] = reduce_int8_t,     [BX_UINT8] = reduce_uint8_t, [BX_INT16] = reduce_int16_t,
    [BX_UINT16] = reduce_uint16_t, [BX_INT32] = reduce_int32_t,
};

/* The rows that the windows of one output line share, from the image's first column on. */
BX_INLINE window_taps rows_under(const bx_reduction *reduction, const char *input, int64_t line) {
    const bx_window *window = &reduction->window;
    const int64_t top = line % window->output_height * window->stride_height - window->pad_top;
    const int64_t first_row = bx_maximum(top, 0), row_stride = window->width * window->channels;
    return (window_taps){
        .corner = input + (line / window->output_height * window->height + first_row) * row_stride *
                              reduction->item_size,
        .rows = bx_minimum(top + window->span_height, window->height) - first_row,
        .row_stride = row_stride,
        .channels = window->channels,
    };
}

static void reduce_by_windows(const bx_reduction *reduction, window_taps rows, char *output) {
    const bx_window *window = &reduction->window;
    for (int64_t x = 0; x < window->output_width; x++) {
        const int64_t left = x * window->stride_width - window->pad_left, first_column = bx_maximum(left, 0);
        window_taps taps = rows;
        taps.corner += first_column * window->channels * reduction->item_size;
        taps.columns = bx_minimum(left + window->span_width, window->width) - first_column;
        reducers[reduction->type](reduction->reducer, taps,
                                  output + x * window->channels * reduction->output_item_size);
    }
}

/* Down whole rows, then across at every column, so that the loops are long however few the channels are. */
static void reduce_by_axes(const bx_reduction *reduction, window_taps rows, char *output, char *scratch) {
    const bx_window *window = &reduction->window;
    const int64_t item_size = reduction->output_item_size, pixel = window->channels * item_size;
    const int64_t starts = (window->output_width - 1) * window->stride_width + 1;
    const int64_t padded = starts + window->span_width - 1;
    const int64_t inside = bx_minimum(window->width, padded - window->pad_left);
    const block_layout neutral = {(char *)&reduction->neutral, 0, 0};
    if (window->pad_left)
        copy_block((block_layout){scratch, 0, item_size}, neutral, 1, window->pad_left * window->channels,
                   item_size);
    if (window->pad_left + inside < padded)
        copy_block((block_layout){scratch + (window->pad_left + inside) * pixel, 0, item_size}, neutral, 1,
                   (padded - window->pad_left - inside) * window->channels, item_size);
    rows.columns = 1, rows.channels *= inside;
    reducers[reduction->type](reduction->reducer, rows, scratch + window->pad_left * pixel);

    char *across = window->stride_width == 1 ? output : scratch + padded * pixel;
    const window_taps columns = {scratch, window->span_width, 1, window->channels, starts * window->channels};
    reducers[reduction->reducer == BX_REDUCE_SUM ? BX_INT32 : reduction->type](reduction->reducer, columns,
                                                                               across);
    if (across != output)
        copy_runs((block_layout){output, pixel, 1}, (block_layout){across, window->stride_width * pixel, 1},
                  window->output_width, pixel);
}

/* Many short rows of one channel, each reduced whole: transposed, they are the channels of one window. */
static void reduce_transposed(const bx_reduction *reduction, char *input, int64_t lines, char *output,
                              char *scratch) {
    const int64_t length = reduction->window.width, item_size = reduction->item_size;
    copy_block((block_layout){scratch, lines * item_size, item_size},
               (block_layout){input, item_size, length * item_size}, length, lines, item_size);
    reducers[reduction->type](reduction->reducer, (window_taps){scratch, 1, length, 0, lines}, output);
}

static void run_reduction(const void *description, char *const *slots, char *scratch, int64_t task) {
    const bx_reduction *reduction = description;
    const bx_window *window = &reduction->window;
    const int64_t line_size = window->output_width * window->channels * reduction->output_item_size;
    const int64_t first = task * reduction->lines_per_task;
    const int64_t end = bx_minimum(first + reduction->lines_per_task, window->batch * window->output_height);
    char *input = locate(reduction->input, slots), *output = locate(reduction->output, slots);
    if (reduction->method == BX_REDUCTION_TRANSPOSED)
        reduce_transposed(reduction, input + first * window->width * reduction->item_size, end - first,
                          output + first * line_size, scratch);
    else
        for (int64_t line = first; line < end; line++)
            if (reduction->method == BX_REDUCTION_BY_AXES)
                reduce_by_axes(reduction, rows_under(reduction, input, line), output + line * line_size,
                               scratch);
            else
                reduce_by_windows(reduction, rows_under(reduction, input, line), output + line * line_size);
}
