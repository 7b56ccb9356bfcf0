/* Finishes sums that were taken modulo 2^32, of operands whose offsets are made up for in `starts`. */
#include "finish.cuh"

using Sums = Pack<uint32_t, RUN>;

BX_INLINE Sums starts_of(const Arguments &arguments, const Run &run, uint32_t set) {
    Sums starts;
    BX_UNROLL
    for (int lane = 0; lane < RUN; lane++)
        starts.items[lane] = arguments.starts[set * arguments.output_channels + run.channels[lane]];
    return starts;
}

BX_INLINE void finish_modular(const Arguments &arguments, const Run &run, const Pixels &pixels,
                              const Sums &starts, const Sums (&sums)[PIXELS]) {
    int32_t wrapped[PIXELS * RUN];
    BX_UNROLL
    for (int item = 0; item < PIXELS * RUN; item++) {
        const int32_t sum = (int32_t)(starts.items[item % RUN] + sums[item / RUN].items[item % RUN]);
        wrapped[item] = WRAPS ? (int32_t)bx_fit(sum, arguments.low, arguments.high, BX_WRAP) : sum;
    }
    finish(arguments, run, pixels, wrapped);
}
