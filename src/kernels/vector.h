/* Vector types and the operations that need no instruction set. A path first defines
 *
 *   BX_LANES
 *   BX_BYTE_INPUTS          if it multiplies bytes: how dot_bytes reads its first factor
 *   BX_OPAQUE               a statement after which the compiler knows nothing of a vector's value
 *
 * and then adds
 *
 *   dot_words, dot_bytes    a lane's sum plus its two or four products, modulo 2^32
 *   load_bytes_as_words     half a vector of signed bytes, widened
 *   vec_minimum, vec_maximum
 *   multiply_even           the 64-bit products of lanes 0, 2, ...
 *   select_negative         on 64-bit lanes
 *   high_halves             bits 32 to 63 of two such results, interleaved
 *   shuffle_bytes           optional: for each byte, 0 if it is negative, else the entry of its low four bits
 *   saturate_to_bytes       four vectors as one of signed bytes, in order
 *   clamp_bytes             on signed bytes
 *   store_some_bytes        optional: the first few bytes of a part of a vector
 *   interleave_bytes        optional: two vectors whose lanes hold a byte from each of four rows
 *   BLOCK_ROWS, BLOCK_STRIPS   the sums that its registers hold */
#include "../program.h"

#include <stdbool.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "packed operands are little-endian"
#endif

/* Callers pass constants to these, so one body gives each specialised loop. */
#define BX_INLINE static inline __attribute__((always_inline))
#define BX_UNROLL _Pragma("GCC unroll 24")
/* gcc vectorises a short loop more surely if it does not unroll it first: over a vector, or a strip. */
#define BX_KEEP_LOOP _Pragma("GCC unroll 1")
#define BX_VECTOR_LOOP _Pragma("GCC unroll 4")
/* `restrict` is lost on inlining, and a test for overlap would cost as much as a short loop. */
#ifdef __clang__
#define BX_INDEPENDENT_LOOP
#else
#define BX_INDEPENDENT_LOOP _Pragma("GCC ivdep")
#endif

typedef int32_t vec __attribute__((vector_size(4 * BX_LANES)));
typedef int64_t wide_vec __attribute__((vector_size(4 * BX_LANES)));

enum {
    STRIP_VECS = BX_STRIP / BX_LANES,
#ifdef BX_BYTE_INPUTS
    BYTE_INPUTS = BX_BYTE_INPUTS,
#else
    BYTE_INPUTS = BX_NO_BYTES,
#endif
    MULTIPLIES_BYTES = BYTE_INPUTS != (int)BX_NO_BYTES,
};

/* Whether a strip of so few channels can leave out half of its vectors. */
BX_INLINE bool fits_half_strip(int64_t channels) {
    return STRIP_VECS > 1 && channels <= BX_STRIP / 2;
}

BX_INLINE vec load_vec(const void *from) {
    vec loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

BX_INLINE void store_vec(void *to, vec value) {
    memcpy(to, &value, sizeof value);
}

BX_INLINE vec splat(int32_t value) {
    return (vec){0} + value;
}

BX_INLINE vec load_splat(const void *from) {
    int32_t value;
    memcpy(&value, from, sizeof value);
    return splat(value);
}

/* Moves each odd lane to the even one below it. */
BX_INLINE vec odd_lanes(vec value) {
    typedef uint64_t unsigned_vec __attribute__((vector_size(4 * BX_LANES)));
    return (vec)((unsigned_vec)value >> 32);
}
