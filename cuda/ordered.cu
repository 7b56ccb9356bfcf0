/* Any convolution at all, one product at a time in the target's order. A thread takes one run of PIXELS
 * neighbouring pixels, so that each operand that it reads serves several products. */
#include "window.cuh"

#include "finish.cuh"

constexpr int ABREAST = PIXELS * RUN;

/* What is constant here is folded into the chain's code, which keeps the chain in registers. */
struct bx_ordered_sum {
    static constexpr int64_t stage_count = STAGE_COUNT;
    static constexpr bool skips_padding = SKIPS_PADDING;
    int64_t lanes;
    bool order_free;
    bx_sum_stage stages[STAGE_COUNT];
};
static_assert(PIXELS == 1 || !SKIPS_PADDING, "a chain skips a tap for all its outputs or for none");

/* The compiler would saturate in 64 bits. */
BX_INLINE int32_t bx_fit(int32_t value, int32_t low, int32_t high, bx_overflow mode) {
    return mode == BX_SATURATE ? min(max(value, low), high)
                               : bx_fit((int64_t)value, (int64_t)low, (int64_t)high, mode);
}

#define BX_CHAIN_WIDTH ABREAST
#define BX_STAGE_LOOP BX_UNROLL
#include "chain.h"

BX_INLINE int64_t product_steps(const Arguments &arguments, const Channel &channel, int64_t input,
                                int64_t position);

BX_INLINE bx_ordered_sum describe_sum(const Arguments &arguments) {
    constexpr int overflows[] = STAGE_OVERFLOWS;
    bx_ordered_sum sum = {ONE_LANE ? 1 : arguments.lanes, arguments.order_free != 0};
    BX_UNROLL
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        sum.stages[stage] = {arguments.stage_lows[stage], arguments.stage_highs[stage], overflows[stage],
                             arguments.stage_products[stage]};
    return sum;
}

BX_INLINE Pack<chain_word, ABREAST> biases_of(const Run &run, const chain_word *biases) {
    Pack<chain_word, ABREAST> picked;
    BX_UNROLL
    for (int item = 0; item < ABREAST; item++)
        picked.items[item] = biases[run.channels[item % RUN]];
    return picked;
}

/* The last of the pixels stands in for those past it. */
BX_INLINE uint32_t pixel_at(const Pixels &pixels, int pixel) {
    return pixels.first + min((uint32_t)pixel, pixels.count - 1);
}

using Codes = Pack<int32_t, RUN>;

/* What each channel of a run multiplies at one tap. `groups` are their first input channels. */
BX_INLINE Codes read_codes(const Arguments &arguments, uint32_t offset, const uint32_t (&groups)[RUN],
                           bool inside) {
    Pack<Input, RUN> whole = {};
    if (READS_RUNS)
        whole = read_run(arguments, offset + groups[0], inside);
    Codes codes;
    BX_UNROLL
    for (int lane = 0; lane < RUN; lane++) {
        if (READS_RUNS)
            codes.items[lane] = whole.items[lane];
        else
            codes.items[lane] = inside ? arguments.input[offset + groups[lane]] : arguments.padding_value;
    }
    return codes;
}

BX_INLINE void sum_taps(const Arguments &arguments, const Run &run, const Pixels &pixels, uint32_t set,
                        sum_chain &chain) {
    const uint32_t runs = (arguments.output_channels + RUN - 1) / RUN;
    const auto *weights =
        (const Pack<int32_t, RUN> *)arguments.weights + (set * arguments.tap_count * runs + run.first / RUN);
    Corner corners[PIXELS];
    BX_UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel++)
        corners[pixel] = corner_of(arguments, pixel_at(pixels, pixel));
    uint32_t groups[RUN];
    BX_UNROLL
    for (int lane = 0; lane < RUN; lane++)
        groups[lane] = GROUPED ? run.channels[lane] / arguments.group_outputs * arguments.group_inputs : 0;

    const bx_ordered_sum sum = describe_sum(arguments);
    start_chain(&chain, &sum, biases_of(run, arguments.first_bias).items);
    for (uint32_t place = 0; place < arguments.tap_count; place++, weights += runs) {
        const Tap tap = ((const Tap *)arguments.taps)[place];
        const Pack<int32_t, RUN> factors = *weights;
        chain_word products[ABREAST];
        bool inside;
        BX_UNROLL
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            inside = !PADDED || is_inside(arguments, corners[pixel], tap.place.row, tap.place.column);
            const uint32_t first_output = pixel_at(pixels, pixel) * arguments.output_channels;
            const Codes codes = read_codes(arguments, corners[pixel].offset + tap.offset, groups, inside);
            BX_UNROLL
            for (int lane = 0; lane < RUN; lane++) {
                const int64_t output = first_output % arguments.output_size + run.channels[lane];
                products[pixel * RUN + lane] = (chain_word)product_steps(
                    arguments, run.constants[lane],
                    (Product)(codes.items[lane] - arguments.input_offset) * factors.items[lane],
                    output * arguments.tap_count + place);
            }
        }
        add_products(&chain, &sum, products, tap.place.restarts, !inside);
    }
    end_chain(&chain, &sum, biases_of(run, arguments.last_bias).items);
}

/* Each `problem_rows` pixels share a set of weights, and a stimulus. */
extern "C" __global__ void __launch_bounds__(THREADS) ordered(const Arguments arguments) {
    const uint32_t runs = (arguments.output_channels + RUN - 1) / RUN;
    const uint32_t strips = (arguments.problem_rows + PIXELS - 1) / PIXELS;
    const uint32_t index = blockIdx.x * THREADS + threadIdx.x, last_strip = arguments.problems * strips - 1;
    /* Spare threads repeat the last strip, because counting needs whole warps. */
    const bool is_spare = index / runs > last_strip;
    const uint32_t strip = min(index / runs, last_strip);
    const uint32_t problem = strip / strips, first_row = strip % strips * PIXELS;
    const Pixels pixels = {problem * arguments.problem_rows + first_row, 1,
                           min(arguments.problem_rows - first_row, (uint32_t)PIXELS)};
    const Run run = run_from(arguments, index % runs * RUN);

    sum_chain chain = {};
    sum_taps(arguments, run, pixels, problem % arguments.sets, chain);
    if (COUNTED) {
        uint32_t overflows = 0;
        BX_UNROLL
        for (int item = 0; item < ABREAST; item++)
            overflows += !is_spare && item / RUN < pixels.count &&
                         run.first + item % RUN < arguments.output_channels && chain.overflowed[item];
        const uint32_t stimulus = pixels.first * arguments.output_channels / arguments.output_size;
        tally(arguments.overflows, stimulus, arguments.counters, overflows);
    }
    if (!is_spare)
        finish(arguments, run, pixels, chain.registers[STAGE_COUNT - 1]);
}
