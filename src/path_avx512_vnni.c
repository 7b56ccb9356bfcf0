/* The vector primitives for AVX-512 with VNNI. */
#include <immintrin.h>

#define BX_LANES 16
#define BX_HAS_SHUFFLE_BYTES
#define BX_HAS_DOT_BYTES
#include "kernels/vector.h"

enum {
    BLOCK_ROWS = 6,
    BLOCK_STRIPS = 4,
    MULTIPLIES_BYTES = 1,
};

BX_INLINE vec dot_bytes(vec sum, vec unsigned_bytes, vec signed_bytes) {
    return (vec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

BX_INLINE vec dot_words(vec sum, vec a, vec b) {
    return (vec)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

BX_INLINE vec vec_minimum(vec a, vec b) {
    return (vec)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

BX_INLINE vec vec_maximum(vec a, vec b) {
    return (vec)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

BX_INLINE wide_vec multiply_even(vec a, vec b) {
    return (wide_vec)_mm512_mul_epi32((__m512i)a, (__m512i)b);
}

BX_INLINE vec high_halves(wide_vec even, wide_vec odd) {
    const vec picks = {1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31};
    return (vec)_mm512_permutex2var_epi32((__m512i)even, (__m512i)picks, (__m512i)odd);
}

BX_INLINE void store_strip_bytes(char *to, const vec *strip) {
    typedef uint8_t byte_vec __attribute__((vector_size(BX_STRIP)));
    byte_vec bytes = __builtin_convertvector(strip[0], byte_vec);
    memcpy(to, &bytes, sizeof bytes);
}

BX_INLINE vec shuffle_bytes(const char *sixteen, vec keys) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)sixteen));
    return (vec)_mm512_shuffle_epi8(entries, (__m512i)keys);
}

#include "kernels/kernels.h"

const bx_path bx_path_avx512_vnni = BX_PATH("avx512-vnni");
