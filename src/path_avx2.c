/* The vector primitives for AVX2. Its byte multiply saturates, so products are always of words. */
#include <immintrin.h>

#define BX_LANES 8
#define BX_HAS_SHUFFLE_BYTES
#define BX_OPAQUE(value) __asm__ volatile("" : "+x"(value))
#include "kernels/vector.h"

enum {
    BLOCK_ROWS = 6,
    BLOCK_STRIPS = 1,
};

BX_INLINE vec dot_words(vec sum, vec a, vec b) {
    sum += (vec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    /* Without this, gcc forms a block's products first and spills the sums to make room. */
    BX_OPAQUE(sum);
    return sum;
}

BX_INLINE vec load_bytes_as_words(const void *from) {
    return (vec)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

BX_INLINE vec vec_minimum(vec a, vec b) {
    return (vec)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

BX_INLINE vec vec_maximum(vec a, vec b) {
    return (vec)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

BX_INLINE wide_vec multiply_even(vec a, vec b) {
    return (wide_vec)_mm256_mul_epi32((__m256i)a, (__m256i)b);
}

BX_INLINE wide_vec select_negative(wide_vec tested, wide_vec if_negative, wide_vec otherwise) {
    return (wide_vec)_mm256_blendv_pd((__m256d)otherwise, (__m256d)if_negative, (__m256d)tested);
}

BX_INLINE vec high_halves(wide_vec even, wide_vec odd) {
    return (vec)_mm256_blend_epi32((__m256i)odd_lanes((vec)even), (__m256i)odd, 0xaa);
}

BX_INLINE vec saturate_to_bytes(const vec *four) {
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)four[0], (__m256i)four[1]),
                                       _mm256_packs_epi32((__m256i)four[2], (__m256i)four[3]));
    return (vec)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

BX_INLINE vec clamp_bytes(vec bytes, vec low, vec high) {
    return (vec)_mm256_min_epi8(_mm256_max_epi8((__m256i)bytes, (__m256i)low), (__m256i)high);
}

BX_INLINE vec shuffle_bytes(const char *sixteen, vec keys) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)sixteen));
    return (vec)_mm256_shuffle_epi8(entries, (__m256i)keys);
}

#include "kernels/kernels.h"

const bx_path bx_path_avx2 = BX_PATH("avx2");
