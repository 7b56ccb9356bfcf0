/* Where a convolution's window lies in dense NHWC images.
 *
 * All is modulo 2^32: a place before the image is a large number, so one comparison finds both edges. */

struct alignas(16) Corner {
    uint32_t top, left;
    uint32_t offset; /* in elements */
};

struct alignas(16) Tap {
    bx_tap place;
    uint32_t offset; /* from the corner's */
};

/* `row` counts the output rows of all images. */
BX_INLINE Corner corner_at(const Arguments &arguments, uint32_t row, uint32_t column) {
    const uint32_t image = row / arguments.output_height;
    const uint32_t top = row % arguments.output_height * arguments.stride_height - arguments.pad_top;
    const uint32_t left = column * arguments.stride_width - arguments.pad_left;
    return {top, left, ((image * arguments.height + top) * arguments.width + left) * arguments.channels};
}

BX_INLINE Corner corner_of(const Arguments &arguments, uint32_t pixel) {
    return corner_at(arguments, pixel / arguments.output_width, pixel % arguments.output_width);
}

BX_INLINE bool is_inside(const Arguments &arguments, const Corner &corner, uint32_t row, uint32_t column) {
    return (corner.top + row < arguments.height) & (corner.left + column < arguments.width);
}

/* A run of channels in one load. Padding is read too, since merging it in would take the bytes apart. */
BX_INLINE Pack<Input, RUN> read_run(const Arguments &arguments, uint32_t offset, bool inside) {
    return *(const Pack<Input, RUN> *)(inside ? arguments.input + offset : arguments.padding_run);
}
