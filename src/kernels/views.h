/* Moves a run of a map's elements between its strided views and dense memory.
 * The planner gives every map at least two axes. Only views that are read have indices. */

typedef struct {
    int64_t plane, row, column;
} map_place;

BX_INLINE map_place place_in(const bx_map *map, int64_t element) {
    /* A map has fewer than 2^31 elements, and 32-bit division is the quicker. */
    const uint32_t width = (uint32_t)map->shape[map->rank - 1], height = (uint32_t)map->shape[map->rank - 2];
    const uint32_t line = (uint32_t)element / width;
    return (map_place){line / height, line % height, (uint32_t)element % width};
}

BX_INLINE const int32_t *index_of(const bx_view *view, int64_t axis, char *const *slots) {
    return (const int32_t *)locate(view->indices[axis], slots);
}

BX_INLINE int64_t offset_along(const bx_view *view, int64_t axis, int64_t coordinate, char *const *slots) {
    const int32_t *index = index_of(view, axis, slots);
    return (index ? index[coordinate] : coordinate) * view->strides[axis];
}

BX_INLINE char *find_plane(const bx_map *map, const bx_view *view, char *const *slots, int64_t plane) {
    char *corner = locate(view->place, slots);
    uint32_t rest = (uint32_t)plane;
    for (int64_t axis = map->rank - 3; axis >= 0; rest /= (uint32_t)map->shape[axis--])
        corner += offset_along(view, axis, rest % (uint32_t)map->shape[axis], slots);
    return corner;
}

BX_INLINE block_layout layout_at(const bx_map *map, const bx_view *view, char *const *slots, map_place at) {
    const int64_t row = map->rank - 2, column = map->rank - 1;
    return (block_layout){find_plane(map, view, slots, at.plane) + offset_along(view, row, at.row, slots) +
                              offset_along(view, column, at.column, slots),
                          view->strides[row], view->strides[column]};
}

BX_INLINE void gather_items(block_layout to, const char *row, const int32_t *index, int64_t stride,
                            int64_t count, size_t item_size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to.corner + i * to.column_stride, row + index[i] * stride, item_size);
}

static void gather_block(block_layout to, const bx_map *map, const bx_view *view, char *const *slots,
                         map_place at, int64_t rows, int64_t columns) {
    const int32_t *index = index_of(view, map->rank - 1, slots);
    const int64_t stride = view->strides[map->rank - 1], item_size = view->item_size;
    char *plane = find_plane(map, view, slots, at.plane);
    for (int64_t row = at.row; row < at.row + rows; row++, to.corner += to.row_stride) {
        char *line = plane + offset_along(view, map->rank - 2, row, slots);
        const block_layout from = {line + at.column * stride, 0, stride};
        if (index)
            WITH_ITEM_SIZE(item_size, gather_items(to, line, index + at.column, stride, columns, size))
        else if (stride == item_size && to.column_stride == item_size)
            copy_runs(to, from, 1, columns * item_size);
        else
            copy_block(to, from, 1, columns, item_size);
    }
}

/* Either view may be NULL, which stands for the memory at `dense`. */
static void move_run(const bx_map *map, const bx_view *to, const bx_view *from, char *const *slots,
                     int64_t start, int64_t count, char *dense) {
    const int64_t width = map->shape[map->rank - 1], height = map->shape[map->rank - 2];
    const int64_t item_size = (to ? to : from)->item_size;
    const bool gathers =
        from && (index_of(from, map->rank - 1, slots) || index_of(from, map->rank - 2, slots));
    for (int64_t done = 0; done < count;) {
        const map_place at = place_in(map, start + done);
        const int64_t columns = bx_minimum(count - done, width - at.column);
        const int64_t rows = columns < width ? 1 : bx_minimum((count - done) / width, height - at.row);
        const block_layout packed = {dense ? dense + done * item_size : NULL, width * item_size, item_size};
        const block_layout target = to ? layout_at(map, to, slots, at) : packed;
        if (gathers)
            gather_block(target, map, from, slots, at, rows, columns);
        else
            copy_block(target, from ? layout_at(map, from, slots, at) : packed, rows, columns, item_size);
        done += rows * columns;
    }
}

/* Where the run lies in the view itself, or NULL if it is not dense there. */
BX_INLINE char *dense_run(const bx_map *map, const bx_view *view, char *const *slots, int64_t start,
                          int64_t count) {
    const int64_t column = map->rank - 1;
    if (view->contiguous)
        return locate(view->place, slots) + start * view->item_size;
    if (view->strides[column] != view->item_size || index_of(view, column, slots))
        return NULL;
    const map_place at = place_in(map, start);
    return at.column + count <= map->shape[column] ? layout_at(map, view, slots, at).corner : NULL;
}

static const char *read_run(const bx_map *map, const bx_view *view, char *const *slots, int64_t start,
                            int64_t count, char *spare) {
    const char *run = dense_run(map, view, slots, start, count);
    if (!run)
        move_run(map, NULL, view, slots, start, count, spare);
    return run ? run : spare;
}
