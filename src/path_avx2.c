/* The vector primitives for AVX2. Its byte multiply saturates, so products are always of words. */
#include <immintrin.h>

#define BX_LANES 8
#define BX_HAS_SHUFFLE_BYTES
#include "kernels/vector.h"

enum {
    BLOCK_ROWS = 6,
    BLOCK_STRIPS = 1,
    MULTIPLIES_BYTES = 0,
};

BX_INLINE vec dot_words(vec sum, vec a, vec b) {
    sum += (vec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    /* Without this, gcc forms a block's products first and spills the sums to make room. */
    __asm__ volatile("" : "+x"(sum));
    return sum;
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

BX_INLINE vec high_halves(wide_vec even, wide_vec odd) {
    return (vec)_mm256_blend_epi32((__m256i)odd_lanes((vec)even), (__m256i)odd, 0xaa);
}

BX_INLINE void store_strip_bytes(char *to, const vec *strip) {
    __m256i words = _mm256_packs_epi32((__m256i)strip[0], (__m256i)strip[1]);
    __m256i bytes = _mm256_shuffle_epi8(words, _mm256_set1_epi64x(0x0e0c0a0806040200));
    __m256i ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0));
    _mm_storeu_si128((__m128i *)to, _mm256_castsi256_si128(ordered));
}

BX_INLINE vec shuffle_bytes(const char *sixteen, vec keys) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)sixteen));
    return (vec)_mm256_shuffle_epi8(entries, (__m256i)keys);
}

#include "kernels/kernels.h"

const bx_path bx_path_avx2 = BX_PATH("avx2");
