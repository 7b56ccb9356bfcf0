/* A convolution of bytes as an implicit matrix product: rows are output pixels, and columns channels.
 *
 * Weights that are not signed bytes are stored less their centre (CENTRED), which is made up for with each
 * row's sum. Each `problem_rows` pixels share a set of weights. */
#include "window.cuh"

#include "modular.cuh"
#include "staging.cuh"

#if USES_MMA
#include "mma.cuh"
#else
#include "dp4a.cuh"
#endif

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) gemm(const Arguments arguments) {
    const uint32_t column_tiles = (arguments.output_channels + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const uint32_t row_tiles = (arguments.problem_rows + TILE_ROWS - 1) / TILE_ROWS;
    const uint32_t first_channel = blockIdx.x % column_tiles * TILE_COLUMNS;
    const uint32_t first_row = blockIdx.x / column_tiles % row_tiles * TILE_ROWS;
    const uint32_t problem = blockIdx.x / column_tiles / row_tiles, set = problem % arguments.sets;
    const uint32_t first_pixel = problem * arguments.problem_rows + first_row;
    const uint32_t rows = min(arguments.problem_rows - first_row, (uint32_t)TILE_ROWS);

    sum_tile(arguments,
             start_staging(arguments, first_pixel, rows, set * column_tiles * TILE_COLUMNS + first_channel));
    __syncthreads();

    /* Read back by rows, the sums are stored in whole lines, and each channel's constants are read once. */
    constexpr int RUNS = TILE_COLUMNS / RUN, STEP = THREADS / RUNS;
    static_assert(TILE_ROWS % (PIXELS * STEP) == 0);
    const uint32_t column = threadIdx.x % RUNS * RUN;
    if (first_channel + column >= arguments.output_channels)
        return;
    const Run run = run_from(arguments, first_channel + column);
    const Sums starts = starts_of(arguments, run, set);
    BX_KEEP_LOOP
    for (uint32_t row = threadIdx.x / RUNS; row < rows; row += PIXELS * STEP) {
        Sums sums[PIXELS];
        BX_UNROLL
        for (int pixel = 0; pixel < PIXELS; pixel++)
            sums[pixel] = *(const Sums *)tile_sums(row + pixel * STEP, column);
        finish_modular(arguments, run, {first_pixel + row, STEP, (rows - row + STEP - 1) / STEP}, starts,
                       sums);
    }
}
