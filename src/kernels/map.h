/* Element-wise work on strided views: copies, tables and steps. */
#include "blocks.h"
#include "views.h"

#include "estimate.h"
#include "tables.h"

enum {
    LONG_ROW = 256,               /* tiles end with such rows, so that they can be read where they lie */
    ESTIMATED_RUN = 128,          /* what the steps do again if one estimate is in doubt */
    STEP_OVERREAD = 4 * BX_STRIP, /* steps read whole groups of strips, and one value more */
};

static void map_table(const bx_map *map, char *const *slots, int64_t start, int64_t count, char *to) {
    const bx_view *inputs = (const bx_view *)map->inputs;
    _Alignas(64) char spare[2][2 * BX_TILE];
    const uint8_t *keys[2] = {NULL, NULL};
    for (int64_t input = 0; input < map->input_count; input++)
        keys[input] = (const uint8_t *)read_run(map, &inputs[input], slots, start, count, spare[input]);
    look_up_run(to, map, keys[0], keys[1], count);
}

/* Gives the input's values as the steps hold them: in its register, or in the view if they lie so there. */
BX_INLINE const void *load_input(const bx_map *map, int64_t input, char *const *slots, char *scratch,
                                 int64_t start, int64_t count) {
    const bx_view *view = (const bx_view *)map->inputs + input;
    const bool narrow = input < 63 && map->steps.narrow_inputs >> input & 1;
    char *held = step_register(scratch, input);
    if (view->item_size != (narrow ? 4 : 8)) {
        _Alignas(64) char spare[8 * BX_TILE];
        load_register(held, narrow, read_run(map, view, slots, start, count, spare), view->type, count);
        return held;
    }
    const char *run = dense_run(map, view, slots, start, count);
    if (run && run - locate(view->place, slots) + (count + STEP_OVERREAD) * view->item_size <= view->reach)
        return run;
    move_run(map, NULL, view, slots, start, count, held);
    return held;
}

static void map_steps(const bx_map *map, char *const *slots, char *scratch, int64_t start, int64_t count,
                      char *to) {
    const void *bases[BX_BASE_INPUTS + map->input_count];
    bases[BX_BASE_CONSTANTS] = NULL, bases[BX_BASE_REGISTERS] = scratch;
    for (int64_t input = 0; input < map->input_count; input++)
        bases[BX_BASE_INPUTS + input] = load_input(map, input, slots, scratch, start, count);
    const bx_steps *steps = &map->steps;
    const int64_t rows = (count + BX_STRIP - 1) / BX_STRIP;
    if (steps->position_register >= 0)
        number_rows(step_register(scratch, steps->position_register), start, BX_STRIP, rows);
    const void *results = run_steps_on(steps, slots, bases, 0, count);
    if (!steps->last_rescales) {
        store_register(to, map->output.type, results, steps->narrow_result, count);
        return;
    }
    char ragged[BX_TILE];
    rescale_tile_to_bytes(count % BX_STRIP ? ragged : to, BX_STRIP, results, rows,
                          (const bx_rescale *)steps->last_rescales, steps->last_form,
                          map->output.type == BX_UINT8, false);
    if (count % BX_STRIP)
        copy_bytes(to, ragged, count);
}

static void map_estimate(const bx_map *map, char *const *slots, char *scratch, int64_t start, int64_t count,
                         char *to) {
    const bx_view *inputs = (const bx_view *)map->inputs;
    _Alignas(64) char spare[2][BX_TILE];
    const char *a = read_run(map, &inputs[0], slots, start, count, spare[0]);
    const char *b = read_run(map, &inputs[1], slots, start, count, spare[1]);
    const int64_t run = bx_minimum(count, ESTIMATED_RUN);
    FOR_EACH_PIECE(at, count, run) {
        if (run < (int64_t)sizeof(vec) ||
            !estimate_run(to + at, (const bx_estimate *)map->table, a + at, b + at, run))
            map_steps(map, slots, scratch, start + at, run, to + at);
    }
}

static void run_map(const void *description, char *const *slots, char *scratch, int64_t task) {
    const bx_map *map = description;
    const int64_t first = task * map->task_size, end = bx_minimum(map->size, first + map->task_size);
    if (map->method == BX_MAP_COPY) {
        move_run(map, &map->output, (const bx_view *)map->inputs, slots, first, end - first, NULL);
        return;
    }
    const int64_t width = map->shape[map->rank - 1];
    _Alignas(64) char spare[8 * BX_TILE];
    for (int64_t start = first, count; start < end; start += count) {
        count = bx_minimum(map->run_size, end - start);
        if (width >= LONG_ROW && width < map->size)
            count = bx_minimum(count, width - start % width);
        char *place = dense_run(map, &map->output, slots, start, count), *to = place ? place : spare;
        if (map->method == BX_MAP_TABLE)
            map_table(map, slots, start, count, to);
        else if (map->method == BX_MAP_ESTIMATE)
            map_estimate(map, slots, scratch, start, count, to);
        else
            map_steps(map, slots, scratch, start, count, to);
        if (!place)
            move_run(map, &map->output, NULL, slots, start, count, spare);
    }
}
