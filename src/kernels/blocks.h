/* Copies a block of items between any two layouts: runs, fills and transposes. */

typedef struct {
    char *corner;
    int64_t row_stride, column_stride; /* in bytes */
} block_layout;

typedef uint8_t tile_row __attribute__((vector_size(16)));

#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (tile_row){__VA_ARGS__})
#endif
#define PAIR(at) at, at + 1
#define QUAD(at) PAIR(at), PAIR(at + 2)
#define BOTH(piece, at) piece(at), piece(at + 16)

/* Interleaves the items of two rows' halves that start at byte `at`. */
#define ZIP(a, b, at, item_size)                                                                             \
    (item_size == 1 ? PICK(a, b, BOTH(, at), BOTH(, at + 1), BOTH(, at + 2), BOTH(, at + 3), BOTH(, at + 4), \
                           BOTH(, at + 5), BOTH(, at + 6), BOTH(, at + 7))                                   \
     : item_size == 2                                                                                        \
         ? PICK(a, b, BOTH(PAIR, at), BOTH(PAIR, at + 2), BOTH(PAIR, at + 4), BOTH(PAIR, at + 6))            \
         : PICK(a, b, BOTH(QUAD, at), BOTH(QUAD, at + 4)))

/* A square of 16 bytes a side. Each round of zips moves one bit of an item's row into its column. */
BX_INLINE void transpose_square(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,
                                int item_size) {
    const int side = 16 / item_size;
    tile_row rows[16], zipped[16];
    BX_UNROLL
    for (int row = 0; row < side; row++)
        memcpy(&rows[row], from + row * from_pitch, 16);
    BX_UNROLL
    for (int round = 1; round < side; round *= 2) {
        BX_UNROLL
        for (int row = 0; row < side / 2; row++) {
            zipped[2 * row] = ZIP(rows[row], rows[row + side / 2], 0, item_size);
            zipped[2 * row + 1] = ZIP(rows[row], rows[row + side / 2], 8, item_size);
        }
        BX_UNROLL
        for (int row = 0; row < side; row++)
            rows[row] = zipped[row];
    }
    BX_UNROLL
    for (int row = 0; row < side; row++)
        memcpy(to + row * to_pitch, &rows[row], 16);
}

/* Visits 0, step, 2 * step, ... and ends with a piece that overlaps the one before. */
#define FOR_EACH_PIECE(at, length, step)                                                                     \
    for (int64_t next_##at = 0, at; at = bx_minimum(next_##at, (length) - (step)), next_##at < (length);     \
         next_##at += (step))

/* A few rows of bytes become the interleaved channels of one, or the reverse. */
BX_INLINE void weave(char *restrict to, const char *restrict from, int64_t pitch, int64_t length, int count,
                     bool apart) {
    for (int64_t i = 0; i < length; i++) {
        BX_UNROLL
        for (int row = 0; row < count; row++)
            to[apart ? row * pitch + i : i * count + row] = from[apart ? i * count + row : row * pitch + i];
    }
}

BX_INLINE void weave_few(char *to, const char *from, int64_t pitch, int64_t length, int64_t count,
                         bool apart) {
    if (count == 2)
        weave(to, from, pitch, length, 2, apart);
    else if (count == 3)
        weave(to, from, pitch, length, 3, apart);
    else
        weave(to, from, pitch, length, 4, apart);
}

/* Whether it had a quick way. Rows are dense in `to`, and columns in `from`. */
BX_INLINE bool transpose(block_layout to, block_layout from, int64_t rows, int64_t columns, int item_size) {
    const int64_t side = 16 / item_size;
    if (item_size < 8 && rows >= side && columns >= side)
        FOR_EACH_PIECE(row, rows, side) {
            FOR_EACH_PIECE(column, columns, side) {
                transpose_square(to.corner + row * to.row_stride + column * item_size, to.row_stride,
                                 from.corner + column * from.column_stride + row * item_size,
                                 from.column_stride, item_size);
            }
        }
    else if (item_size == 1 && 2 <= columns && columns <= 4 && to.row_stride == columns)
        weave_few(to.corner, from.corner, from.column_stride, rows, columns, false);
    else if (item_size == 1 && 2 <= rows && rows <= 4 && from.column_stride == rows)
        weave_few(to.corner, from.corner, to.row_stride, columns, rows, true);
    else
        return false;
    return true;
}

BX_INLINE void copy_runs_by(block_layout to, block_layout from, int64_t rows, int64_t size, int64_t piece) {
    for (int64_t row = 0; row < rows; row++, to.corner += to.row_stride, from.corner += from.row_stride) {
        for (int64_t at = 0; at < size - piece; at += piece)
            memcpy(to.corner + at, from.corner + at, (size_t)piece);
        memcpy(to.corner + size - piece, from.corner + size - piece, (size_t)piece);
    }
}

/* Short runs go in pieces of a known size, since a call would cost more than the copy. */
static void copy_runs(block_layout to, block_layout from, int64_t rows, int64_t size) {
    if (size >= 512)
        copy_runs_by(to, from, rows, size, size);
    else if (size >= 32)
        copy_runs_by(to, from, rows, size, 32);
    else if (size >= 16)
        copy_runs_by(to, from, rows, size, 16);
    else if (size >= 8)
        copy_runs_by(to, from, rows, size, 8);
    else if (size >= 4)
        copy_runs_by(to, from, rows, size, 4);
    else if (size >= 2)
        copy_runs_by(to, from, rows, size, 2);
    else
        copy_runs_by(to, from, rows, 1, 1);
}

BX_INLINE void fill_runs(block_layout to, block_layout from, int64_t rows, int64_t size, int item_size) {
    for (int64_t row = 0; row < rows; row++, to.corner += to.row_stride, from.corner += from.row_stride) {
        uint64_t item = 0;
        memcpy(&item, from.corner, (size_t)item_size);
        item *= UINT64_MAX / (UINT64_MAX >> (64 - 8 * item_size));
        const wide_vec repeated = (wide_vec){0} + (int64_t)item;
        if (size >= (int64_t)sizeof repeated)
            FOR_EACH_PIECE(at, size, (int64_t)sizeof repeated) {
                memcpy(to.corner + at, &repeated, sizeof repeated);
            }
        else
            FOR_EACH_PIECE(at, size, 8) {
                memcpy(to.corner + at, &item, 8);
            }
    }
}

BX_INLINE void copy_items(block_layout to, block_layout from, int64_t rows, int64_t columns, int item_size) {
    if (to.column_stride == item_size && from.column_stride == 0 && columns * item_size >= 8) {
        fill_runs(to, from, rows, columns * item_size, item_size);
        return;
    }
    if (to.column_stride == item_size && from.row_stride == item_size &&
        transpose(to, from, rows, columns, item_size))
        return;
    if (columns < 8 && rows > columns) { /* the longer loop goes inside */
        const int64_t longer = rows;
        to = (block_layout){to.corner, to.column_stride, to.row_stride};
        from = (block_layout){from.corner, from.column_stride, from.row_stride};
        rows = columns, columns = longer;
    }
    for (int64_t row = 0; row < rows; row++, to.corner += to.row_stride, from.corner += from.row_stride)
        for (int64_t column = 0; column < columns; column++)
            memcpy(to.corner + column * to.column_stride, from.corner + column * from.column_stride,
                   (size_t)item_size);
}

/* Runs `statement` with the size of an item as the constant `size`. */
#define WITH_ITEM_SIZE(item_size, statement)                                                                 \
    switch (item_size) {                                                                                     \
        WITH_SIZE(1, statement) WITH_SIZE(2, statement) WITH_SIZE(4, statement) WITH_SIZE(8, statement)      \
    }
#define WITH_SIZE(known_size, statement)                                                                     \
    case known_size: {                                                                                       \
        enum {                                                                                               \
            size = known_size                                                                                \
        };                                                                                                   \
        statement;                                                                                           \
    } break;

static void copy_block(block_layout to, block_layout from, int64_t rows, int64_t columns, int64_t item_size) {
    if (to.column_stride == item_size && from.column_stride == item_size)
        copy_runs(to, from, rows, columns * item_size);
    else
        WITH_ITEM_SIZE(item_size, copy_items(to, from, rows, columns, size))
}
