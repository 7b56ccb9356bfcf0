/* From accumulators to a layer's outputs. Each thread keeps to a run of neighbouring channels. */

BX_INLINE Channel constants_of(const Arguments &arguments, uint32_t channel);
BX_INLINE int64_t output_steps(const Arguments &arguments, const Channel &channel, int64_t input,
                               int64_t position);

struct Run {
    uint32_t first;
    uint32_t channels[RUN]; /* the last channel stands in for those past it */
    Channel constants[RUN];
};

/* A thread finishes several pixels at once, which share its branches. Only the first `count` are stored. */
struct Pixels {
    uint32_t first, step, count;
};

BX_INLINE Run run_from(const Arguments &arguments, uint32_t first) {
    Run run;
    run.first = first;
    BX_UNROLL
    for (int lane = 0; lane < RUN; lane++) {
        run.channels[lane] = min(first + lane, arguments.output_channels - 1);
        run.constants[lane] = constants_of(arguments, run.channels[lane]);
    }
    return run;
}

BX_INLINE uint32_t index_of(const Arguments &arguments, const Run &run, const Pixels &pixels, int pixel) {
    return (pixels.first + pixel * pixels.step) * arguments.output_channels + run.first;
}

template <class Item>
BX_INLINE void store_runs(const Arguments &arguments, const Run &run, const Pixels &pixels, Item *tensor,
                          const Pack<Item, RUN> (&packs)[PIXELS]) {
    if (arguments.output_channels % RUN == 0) {
        BX_UNROLL
        for (int pixel = 0; pixel < PIXELS; pixel++)
            if (pixel < pixels.count)
                *(Pack<Item, RUN> *)(tensor + index_of(arguments, run, pixels, pixel)) = packs[pixel];
        return;
    }
    BX_UNROLL
    for (int item = 0; item < PIXELS * RUN; item++) {
        const int pixel = item / RUN, lane = item % RUN;
        if (pixel < pixels.count && run.first + lane < arguments.output_channels)
            tensor[index_of(arguments, run, pixels, pixel) + lane] = packs[pixel].items[lane];
    }
}

/* A tensor that nothing reads has no address. */
template <class Sum>
BX_INLINE void finish(const Arguments &arguments, const Run &run, const Pixels &pixels,
                      const Sum (&sums)[PIXELS * RUN]) {
    if (arguments.accumulators) {
        Pack<Accumulator, RUN> accumulators[PIXELS];
        BX_UNROLL
        for (int item = 0; item < PIXELS * RUN; item++)
            accumulators[item / RUN].items[item % RUN] = (Accumulator)sums[item];
        store_runs(arguments, run, pixels, arguments.accumulators, accumulators);
    }
    if (!arguments.output)
        return;
    Pack<Output, RUN> outputs[PIXELS];
    BX_UNROLL
    for (int item = 0; item < PIXELS * RUN; item++) {
        const int pixel = item / RUN, lane = item % RUN;
        const uint32_t position = index_of(arguments, run, pixels, pixel) % arguments.output_size + lane;
        outputs[pixel].items[lane] =
            narrow<Output>(output_steps(arguments, run.constants[lane], sums[item], position));
    }
    store_runs(arguments, run, pixels, arguments.output, outputs);
}
