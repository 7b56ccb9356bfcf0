/* Sums whose order matters, one product at a time through a chain of registers, a strip of channels abreast.
 */

typedef int64_t chain_word;
#define BX_CHAIN_WIDTH BX_STRIP
#define BX_STAGE_LOOP
#include "../chain.h"

/* The products of `count` taps from `first` on, after the target's steps on each. */
BX_INLINE const int64_t *form_products(const tile_place *tile, int64_t row, int64_t first, int64_t count,
                                       char *const *slots, char *scratch) {
    const bx_convolution *convolution = tile->convolution;
    const bx_steps *steps = &convolution->ordered.product_steps;
    const int32_t addend = (int32_t)convolution->ordered.input_addend;
    const int32_t *offsets = (const int32_t *)convolution->unit_offsets + first;
    const int32_t *restrict weights =
        tile->weights + (tile->strip * convolution->unit_count + first) * BX_STRIP;
    int64_t *restrict products = step_register(scratch, 0);
    for (int64_t tap = 0; tap < count; tap++) {
        const int16_t *input = (const int16_t *)(tile->staged + tile->pixels[row] + offsets[tap]);
        int32_t operands[BX_STRIP];
        for (int lane = 0; lane < BX_STRIP; lane++)
            operands[lane] = (convolution->depthwise ? input[lane] : input[0]) + addend;
        BX_VECTOR_LOOP
        for (int lane = 0; lane < BX_STRIP; lane++)
            products[tap * BX_STRIP + lane] = (int64_t)operands[lane] * weights[tap * BX_STRIP + lane];
    }
    if (steps->position_register >= 0) {
        int64_t *positions = step_register(scratch, steps->position_register);
        int64_t output =
            (tile->first_pixel + row) * convolution->output_channels + strip_of(tile)->first_channel;
        for (int64_t i = 0; i < count * BX_STRIP; i++)
            positions[i] = (output + i % BX_STRIP) * convolution->unit_count + first + i / BX_STRIP;
    }
    return run_steps(steps, slots, scratch, tile->strip, count * BX_STRIP);
}

static void sum_pixel_in_order(const tile_place *tile, int64_t row, sum_chain *chain, char *const *slots,
                               char *scratch) {
    const bx_convolution *convolution = tile->convolution;
    const bx_window window = convolution->window;
    const bx_ordered_sum sum = convolution->ordered;
    const int64_t pixel = tile->first_pixel + row;
    const int64_t top =
        pixel / window.output_width % window.output_height * window.stride_height - window.pad_top;
    const int64_t left = pixel % window.output_width * window.stride_width - window.pad_left;

    start_chain(chain, &sum, (const int64_t *)convolution->first_bias + tile->strip * BX_STRIP);
    for (int64_t first = 0; first < convolution->unit_count; first += BX_TILE_ROWS) {
        int64_t count = bx_minimum(BX_TILE_ROWS, convolution->unit_count - first);
        const int64_t *restrict products = form_products(tile, row, first, count, slots, scratch);
        for (int64_t index = 0; index < count; index++) {
            bx_tap tap = ((const bx_tap *)sum.taps)[first + index];
            int64_t y = top + tap.row, x = left + tap.column;
            add_products(chain, &sum, products + index * BX_STRIP, tap.restarts,
                         y < 0 || y >= window.height || x < 0 || x >= window.width);
        }
    }
    end_chain(chain, &sum, (const int64_t *)convolution->last_bias + tile->strip * BX_STRIP);
}

/* Fills sums[row][channel] for one strip. */
static void sum_tile_in_order(const tile_place *tile, int64_t *sums, char *const *slots, char *scratch) {
    const bx_ordered_sum *sum = &tile->convolution->ordered;
    int64_t channels = strip_of(tile)->channels, overflows = 0;
    for (int64_t row = 0; row < tile->rows; row++) {
        sum_chain chain = {0};
        sum_pixel_in_order(tile, row, &chain, slots, scratch);
        memcpy(sums + row * BX_STRIP, chain.registers[sum->stage_count - 1], sizeof chain.registers[0]);
        for (int64_t lane = 0; lane < channels; lane++)
            overflows += chain.overflowed[lane] != 0;
    }
    if (sum->overflow_counter >= 0)
        add_to_counter(slots, sum->overflow_counter, overflows);
}
