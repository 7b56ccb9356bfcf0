/* A depthwise convolution whose channels are whole runs. A thread takes one run of PIXELS neighbours in a
 * row, whose windows overlap, so that it reads each input once. */
#include "window.cuh"

#include "modular.cuh"

constexpr int COLUMNS = (PIXELS - 1) * STRIDE + FILTER_WIDTH;

extern "C" __global__ void __launch_bounds__(THREADS) depthwise(const Arguments arguments) {
    const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
    const uint32_t runs = arguments.channels / RUN, strips = (arguments.output_width + PIXELS - 1) / PIXELS;
    const uint32_t first_channel = index % runs * RUN, first_column = index / runs % strips * PIXELS;
    const uint32_t row = index / runs / strips;
    if (row >= arguments.rows)
        return;
    const Corner corner = corner_at(arguments, row, first_column);

    Sums sums[PIXELS] = {};
    for (uint32_t filter_row = 0; filter_row < arguments.filter_height; filter_row++) {
        const uint32_t down = filter_row * arguments.row_dilation;
        const uint32_t line = corner.offset + down * arguments.width * arguments.channels + first_channel;
        Pack<Input, RUN> inputs[COLUMNS];
        BX_UNROLL
        for (int column = 0; column < COLUMNS; column++)
            inputs[column] = read_run(arguments, line + column * arguments.channels,
                                      is_inside(arguments, corner, down, column));
        BX_UNROLL
        for (int tap = 0; tap < FILTER_WIDTH; tap++) {
            const Sums weights =
                *(const Sums *)(arguments.weights + (filter_row * FILTER_WIDTH + tap) * arguments.channels +
                                first_channel);
            BX_UNROLL
            for (int pixel = 0; pixel < PIXELS; pixel++) {
                BX_UNROLL
                for (int lane = 0; lane < RUN; lane++)
                    sums[pixel].items[lane] += weights.items[lane] * inputs[pixel * STRIDE + tap].items[lane];
            }
        }
    }

    const Run run = run_from(arguments, first_channel);
    const Pixels pixels = {row * arguments.output_width + first_column, 1,
                           arguments.output_width - first_column};
    finish_modular(arguments, run, pixels, starts_of(arguments, run, 0), sums);
}
