/* A planned program, as the CPU runs it. The planner validates everything here; kernels check nothing. */
#ifndef BX_PROGRAM_H
#define BX_PROGRAM_H

#include "summation.h"

enum {
    BX_MAX_RANK = 8,
    BX_MAX_THREADS = 256,
    BX_STRIP = 16,                     /* output channels that are packed and finished together */
    BX_TILE_ROWS = 48,                 /* rows of one strip that are held at a time */
    BX_TILE = BX_TILE_ROWS * BX_STRIP, /* values in a register of the step machine */
    BX_NARROW_FLOAT_LIMIT = 1 << 22,   /* where a float32 saturates on its way to an int32 */
    BX_STAGED_CHANNELS = 32,           /* of a deep depthwise layer, at a time */
    BX_WINOGRAD_POSITIONS = 16,        /* in a transformed patch */
    BX_WINOGRAD_DEPTH = 16,            /* channels that are transformed together */
};

/* A run has a table of base addresses: these three, then the inputs, then the outputs. */
enum {
    BX_SLOT_CONSTANTS, /* its base is 0, so offsets are addresses */
    BX_SLOT_ARENA,
    BX_SLOT_COUNTERS,
    BX_SLOT_ARRAYS,
};

typedef enum {
    BX_INT8,
    BX_UINT8,
    BX_INT16,
    BX_UINT16,
    BX_INT32,
    BX_UINT32,
    BX_INT64,
    BX_FLOAT32,
    BX_FLOAT64,
} bx_type;

typedef uintptr_t bx_address; /* of constants that the planner keeps alive; 0 for none */

typedef struct {
    int64_t slot;
    uintptr_t offset; /* in bytes; 0 in the constants' slot means absent */
} bx_place;

/* Steps find their operands from a table of addresses: these two, then the inputs that are lent to them. */
enum {
    BX_BASE_CONSTANTS, /* which is 0, so offsets are addresses */
    BX_BASE_REGISTERS,
    BX_BASE_INPUTS,
};

/* Rows of values, or else constants: one strip for all channels, or one for each strip of channels. */
typedef struct {
    uintptr_t offset; /* in bytes */
    int32_t base;
    int16_t row_stride; /* in values; 0 for constants */
    int16_t strip_size; /* in bytes; 0 unless each strip has its own */
} bx_source;

typedef struct {
    int64_t operation, mode; /* the mode of BX_CONVERT is the narrow side's bx_type */
    int64_t narrow;          /* the operands and the result have 32 bits; for BX_CONVERT, the result alone */
    int64_t result;          /* a register; for BX_COUNT, a counter */
    bx_source a, b, c;
    bx_address table; /* for BX_RESCALE, a bx_rescale for each strip */
    int64_t table_length;
} bx_instruction;

/* Inputs that are not lent arrive in the first registers. */
typedef struct {
    bx_address instructions;
    int64_t length;
    int64_t position_register; /* receives each element's number; negative if no step needs it */
    bx_source result;
    bx_address last_rescales; /* if not 0, a bx_rescale for each strip turns the result into bytes */
    int64_t last_form;
    int64_t narrow_inputs, narrow_result; /* 32 bits, not 64; a bit for each of the first 63 inputs */
} bx_steps;

/* Element (i, j, ...) lies at i * strides[0] + ..., with index[axis][i] for i where an axis has an index. */
typedef struct {
    bx_place place;
    int64_t type, item_size;
    int64_t contiguous;
    int64_t reach;                 /* bytes from its place to the end of its buffer */
    int64_t strides[BX_MAX_RANK];  /* in bytes */
    bx_place indices[BX_MAX_RANK]; /* int32 */
} bx_view;

typedef enum {
    BX_MAP_COPY,
    BX_MAP_TABLE, /* indexed by the bits of one or two 8-bit inputs, or of a 16-bit one */
    BX_MAP_STEPS,
    BX_MAP_ESTIMATE, /* the table is a bx_estimate, and the steps settle what that leaves in doubt */
} bx_map_method;

/* With its flip, each of two inputs and the output is an unsigned byte. The output is clamp(exact >> shift),
 * for some exact from total = a * factors[0] + b * factors[1] + addend to total + error. */
typedef struct {
    int32_t flips[3], factors[2], addend, error, shift, low, high;
} bx_estimate;

typedef struct {
    int64_t method;
    int64_t rank, size, task_size;
    int64_t run_size; /* computed at a time: a tile, unless nothing passes through a buffer */
    int64_t shape[BX_MAX_RANK];
    bx_address inputs; /* bx_view */
    int64_t input_count;
    bx_view output;
    bx_address table;
    bx_steps steps;
} bx_map;

/* A window that slides over NHWC images. */
typedef struct {
    int64_t batch, height, width, channels;
    int64_t output_height, output_width;
    int64_t span_height, span_width; /* dilation included */
    int64_t stride_height, stride_width;
    int64_t pad_top, pad_left;
} bx_window;

typedef enum {
    BX_REDUCE_SUM,      /* to int32 */
    BX_REDUCE_WIDE_SUM, /* to int64 */
    BX_REDUCE_MAXIMUM,  /* to the input's type */
    BX_REDUCE_ARG_MAX,  /* to int32: the first largest tap */
} bx_reducer;

typedef enum {
    BX_REDUCTION_BY_WINDOWS,
    BX_REDUCTION_BY_AXES,
    BX_REDUCTION_TRANSPOSED,
} bx_reduction_method;

typedef struct {
    int64_t method, reducer, type, item_size, output_item_size;
    int64_t neutral; /* a value that changes no result */
    bx_place input, output;
    bx_window window;
    int64_t lines_per_task; /* rows of the output */
} bx_reduction;

/* One strip's steps, folded to y = clamp(scaled + offset, low, high). With p = (x << left) * multiplier,
 *     scaled = (p + addend + ((p + probe) & mask ? correction : 0)) >> 32 >> right
 * and the 64-bit fields list the even channels, then the odd ones. */
typedef struct {
    int32_t left[BX_STRIP], multiplier[BX_STRIP], right[BX_STRIP], offset[BX_STRIP];
    int32_t low[BX_STRIP], high[BX_STRIP];
    int64_t addend[BX_STRIP], probe[BX_STRIP], mask[BX_STRIP], correction[BX_STRIP];
} bx_rescale;

typedef enum {
    BX_RESCALE_PLAIN,  /* left and correction are 0 */
    BX_RESCALE_SIGNED, /* left is 0, and the correction applies where p is negative */
    BX_RESCALE_CORRECTED,
    BX_RESCALE_FLOAT32,  /* scaled is x times the float in multiplier, ties to even */
    BX_RESCALE_FLOAT64,  /* scaled is x times the double in addend, ties away */
    BX_RESCALE_UNSCALED, /* scaled is x */
} bx_rescale_form;

typedef enum {
    BX_FINISH_STEPS,
    BX_FINISH_RESCALE, /* straight to bytes */
    BX_FINISH_NOTHING, /* only the accumulators are wanted */
} bx_finish;

/* How products are summed. All but the last multiply 32-bit units of packed operands. */
typedef enum {
    BX_SUM_BYTES,      /* four by four bytes, modulo 2^32 */
    BX_SUM_WORDS,      /* two by two int16, modulo 2^32 */
    BX_SUM_WINOGRAD,   /* words, transformed so that fewer are multiplied */
    BX_SUM_WIDE,       /* words, in segments whose sums fit 32 bits, added in 64 */
    BX_SUM_SATURATING, /* words, with a clamp after each marked unit */
    BX_SUM_COUNTING,   /* the same, noting which sums a clamp changed */
    BX_SUM_ORDERED,    /* one product at a time through any chain of registers */
} bx_sum;

typedef struct {
    int64_t first_channel, channels;
    int64_t input_offset; /* in bytes of the staged image */
    int64_t staged_from;  /* the first input channel of that image */
} bx_strip;

typedef struct {
    bx_address pieces; /* int32: each one's bytes from the window's corner */
    int64_t piece_count;
    int64_t position_pitch;          /* in bytes of the transformed band */
    int64_t transformed_at, sums_at; /* in a worker's scratch */
} bx_winograd;

typedef struct {
    bx_address taps; /* bx_tap, in the order of summation */
    int64_t lanes, skips_padding;
    int64_t order_free;   /* only the finished sum is fitted, the bias included */
    int64_t input_addend; /* turns a staged word into the operand */
    bx_steps product_steps;
    int64_t stage_count;
    bx_sum_stage stages[BX_MAX_SUM_STAGES];
    int64_t overflow_counter; /* negative for none */
} bx_ordered_sum;

/* A band of input rows is padded and converted to bytes or words, then multiplied strip by strip. */
typedef struct {
    bx_place input, output, accumulators;
    bx_window window;
    int64_t depthwise; /* each output channel reads its own input channel */
    int64_t output_channels, output_type, output_item_size, accumulator_item_size;

    int64_t input_item_size, input_flip, input_centre; /* staged = (unsigned input ^ flip) - centre */
    bx_address padding_row;                            /* an input row of the padding value */
    int64_t staged_width, staged_channels, staged_item_size;
    int64_t staged_span;      /* the rows of a window in which units start */
    int64_t interleave_pitch; /* if not 0, a staged item holds one element of rows this far apart */
    int64_t staged_row_step;  /* no unit starts in the rows between */

    int64_t sum, unit_count;
    bx_address unit_offsets; /* int32: bytes from the window's corner */
    bx_address unit_checks;  /* uint8: clamp after this unit */
    bx_address segments;     /* int32: the first unit of each, then the count of units */
    int64_t segment_count;
    bx_place weights;          /* [strip][unit][BX_STRIP] int32 */
    int64_t widens_weights;    /* they are kept as bytes, in half the space */
    bx_address weight_centres; /* [strip][BX_STRIP] int32, if the weights are kept less these */
    int64_t totals_at;         /* where each window's total then lies in a worker's scratch */
    int64_t image_weights; /* how many of those lie between the weights of two images; 0 if they share them */
    bx_address first_bias, last_bias; /* [strip][BX_STRIP] int32; int64 for a wide or ordered sum */
    int64_t low, high;                /* of a saturating or wide sum */
    int64_t wrap_shift;               /* 32 less the width of a wrapping sum */
    bx_ordered_sum ordered;
    bx_winograd winograd;

    int64_t finish, rescale_form;
    int64_t may_join_strips; /* one dense group's modular sums, which are only rescaled to bytes */
    bx_address rescales;     /* bx_rescale for each strip */
    bx_steps steps;

    bx_address strips; /* bx_strip */
    int64_t strip_count, strips_per_task, band_rows, bands, strip_blocks;
    bx_address corners; /* int32: where each window of a band starts, in bytes */
    int64_t staged_at;  /* in a worker's scratch, after the registers */
} bx_convolution;

typedef enum {
    BX_MAP,
    BX_REDUCTION,
    BX_CONVOLUTION,
    BX_PRIMITIVE_KINDS,
} bx_primitive_kind;

typedef struct {
    int64_t kind;
    bx_address description;
    int64_t tasks;
    int64_t worth_threads;
} bx_primitive;

/* Runs one task of one primitive. `scratch` is the worker's own, and starts with the step registers. */
typedef void (*bx_kernel)(const void *description, char *const *slots, char *scratch, int64_t task);

/* The inputs that a path multiplies by signed bytes. */
typedef enum {
    BX_NO_BYTES,
    BX_UNSIGNED_BYTES,
    BX_SIGNED_BYTES,
} bx_byte_inputs;

typedef struct {
    const char *name;
    int byte_inputs;
    int64_t (*multiply_in_registers)(int64_t rounds, int32_t sink[BX_STRIP]);
    bx_kernel kernels[BX_PRIMITIVE_KINDS];
} bx_path;

typedef struct {
    const bx_path *path;
    const bx_primitive *primitives;
    int64_t primitive_count;
    int64_t scratch_size, arena_size; /* multiples of 64 */
    int64_t slot_count;
    const int64_t *slot_strides; /* bytes from one stimulus to the next */
} bx_program;

/* The paths that this machine can run, the slowest first; NULL past the last. */
const bx_path *bx_available_path(int index);

/* Each thread needs this many bytes of a workspace that is aligned to 64. */
int64_t bx_worker_size(const bx_program *program);

/* `slots` holds the first stimulus's addresses. Gives -1 if `wants_stop` cut the run short, else 0. */
int bx_run(const bx_program *program, char *const *slots, int64_t stimuli, int threads, char *workspace,
           int (*wants_stop)(void));

#endif
