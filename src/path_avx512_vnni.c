/* The vector primitives for AVX-512 with VNNI. */
#include <immintrin.h>

#define BX_LANES 16
#define BX_HAS_SHUFFLE_BYTES
#define BX_HAS_STORE_SOME_BYTES
#define BX_HAS_INTERLEAVE_BYTES
#define BX_BYTE_INPUTS BX_UNSIGNED_BYTES
#ifndef BX_OPAQUE /* emulated vectors lie in no register */
#define BX_OPAQUE(value) __asm__ volatile("" : "+v"(value))
#endif
#include "kernels/vector.h"

enum {
    BLOCK_ROWS = 6,
    BLOCK_STRIPS = 4,
};

BX_INLINE vec dot_bytes(vec sum, vec unsigned_bytes, vec signed_bytes) {
    return (vec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

BX_INLINE vec dot_words(vec sum, vec a, vec b) {
    return (vec)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

BX_INLINE vec load_bytes_as_words(const void *from) {
    return (vec)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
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

BX_INLINE wide_vec select_negative(wide_vec tested, wide_vec if_negative, wide_vec otherwise) {
    return otherwise ^ ((if_negative ^ otherwise) & (tested >> 63));
}

BX_INLINE vec high_halves(wide_vec even, wide_vec odd) {
    const vec picks = {1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31};
    return (vec)_mm512_permutex2var_epi32((__m512i)even, (__m512i)picks, (__m512i)odd);
}

BX_INLINE vec saturate_to_bytes(const vec *four) {
    const vec picks = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)four[0], (__m512i)four[1]),
                                       _mm512_packs_epi32((__m512i)four[2], (__m512i)four[3]));
    return (vec)_mm512_permutexvar_epi32((__m512i)picks, bytes);
}

BX_INLINE vec clamp_bytes(vec bytes, vec low, vec high) {
    return (vec)_mm512_min_epi8(_mm512_max_epi8((__m512i)bytes, (__m512i)low), (__m512i)high);
}

BX_INLINE vec shuffle_bytes(const char *sixteen, vec keys) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)sixteen));
    return (vec)_mm512_shuffle_epi8(entries, (__m512i)keys);
}

BX_INLINE void store_some_bytes(void *to, vec bytes, int first, int size, int64_t count) {
    const uint64_t mask = ~(uint64_t)0 >> (64 - count);
    const char *part = (const char *)&bytes + first;
    if (size == 16)
        _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm_loadu_si128((const void *)part));
    else if (size == 32)
        _mm256_mask_storeu_epi8(to, (__mmask32)mask, _mm256_loadu_si256((const void *)part));
    else
        _mm512_mask_storeu_epi8(to, mask, (__m512i)bytes);
}

BX_INLINE __m512i load_halves(const void *low, const void *high) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256(low)), _mm256_loadu_si256(high), 1);
}

BX_INLINE void interleave_bytes(vec *two, const char *const *rows, int64_t at) {
    const vec picks = {0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27};
    const __m512i order = _mm512_set4_epi32(0x0f0b0703, 0x0e0a0602, 0x0d090501, 0x0c080400);
    const __m512i upper = load_halves(rows[0] + at, rows[1] + at),
                  lower = load_halves(rows[2] + at, rows[3] + at);
    two[0] = (vec)_mm512_shuffle_epi8(_mm512_permutex2var_epi32(upper, (__m512i)picks, lower), order);
    two[1] = (vec)_mm512_shuffle_epi8(_mm512_permutex2var_epi32(upper, (__m512i)(picks + 4), lower), order);
}

#include "kernels/kernels.h"

const bx_path bx_path_avx512_vnni = BX_PATH("avx512-vnni");
