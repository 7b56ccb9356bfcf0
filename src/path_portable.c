/* The vector primitives in plain C, for any processor. */
#define BX_LANES 4
#define BX_OPAQUE(value) __asm__ volatile("" : "+m"(value))
#include "kernels/vector.h"

enum {
    BLOCK_ROWS = 2,
    BLOCK_STRIPS = 1,
};

typedef int8_t byte_vec __attribute__((vector_size(sizeof(vec))));

BX_INLINE vec dot_words(vec sum, vec a, vec b) {
    return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}

BX_INLINE vec load_bytes_as_words(const void *from) {
    int16_t words[2 * BX_LANES];
    for (int index = 0; index < 2 * BX_LANES; index++)
        words[index] = ((const int8_t *)from)[index];
    return load_vec(words);
}

BX_INLINE vec vec_minimum(vec a, vec b) {
    return b ^ ((a ^ b) & (a < b));
}

BX_INLINE vec vec_maximum(vec a, vec b) {
    return b ^ ((a ^ b) & (a > b));
}

BX_INLINE wide_vec multiply_even(vec a, vec b) {
    return (wide_vec){(int64_t)a[0] * b[0], (int64_t)a[2] * b[2]};
}

BX_INLINE wide_vec select_negative(wide_vec tested, wide_vec if_negative, wide_vec otherwise) {
    return otherwise ^ ((if_negative ^ otherwise) & (tested >> 63));
}

BX_INLINE vec high_halves(wide_vec even, wide_vec odd) {
    return (vec){(int32_t)(even[0] >> 32), (int32_t)(odd[0] >> 32), (int32_t)(even[1] >> 32),
                 (int32_t)(odd[1] >> 32)};
}

BX_INLINE vec saturate_to_bytes(const vec *four) {
    int32_t values[4 * BX_LANES];
    int8_t bytes[4 * BX_LANES];
    memcpy(values, four, sizeof values);
    BX_KEEP_LOOP
    for (int index = 0; index < 4 * BX_LANES; index++)
        bytes[index] = (int8_t)bx_clamp(values[index], INT8_MIN, INT8_MAX);
    return load_vec(bytes);
}

BX_INLINE vec clamp_bytes(vec bytes, vec low, vec high) {
    bytes ^= (bytes ^ low) & (vec)((byte_vec)bytes < (byte_vec)low);
    return bytes ^ ((bytes ^ high) & (vec)((byte_vec)bytes > (byte_vec)high));
}

#include "kernels/kernels.h"

const bx_path bx_path_portable = BX_PATH("portable");
