/* The vector primitives for NEON with the dot-product instructions. Those multiply signed bytes. */
#include <arm_neon.h>

#define BX_LANES 4
#define BX_HAS_SHUFFLE_BYTES
#define BX_BYTE_INPUTS BX_SIGNED_BYTES
#define BX_OPAQUE(value) __asm__ volatile("" : "+w"(value))
#include "kernels/vector.h"

enum {
    BLOCK_ROWS = 6,
    BLOCK_STRIPS = 1,
};

BX_INLINE vec dot_bytes(vec sum, vec a, vec b) {
    sum = (vec)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
    BX_OPAQUE(sum); /* or gcc loads a block's inputs first, and spills the sums to make room */
    return sum;
}

BX_INLINE vec dot_words(vec sum, vec a, vec b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    sum += (vec)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
    BX_OPAQUE(sum);
    return sum;
}

BX_INLINE vec load_bytes_as_words(const void *from) {
    return (vec)vmovl_s8(vld1_s8(from));
}

BX_INLINE vec vec_minimum(vec a, vec b) {
    return (vec)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

BX_INLINE vec vec_maximum(vec a, vec b) {
    return (vec)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

BX_INLINE wide_vec multiply_even(vec a, vec b) {
    return (wide_vec)vmull_s32(vmovn_s64((int64x2_t)a), vmovn_s64((int64x2_t)b));
}

BX_INLINE wide_vec select_negative(wide_vec tested, wide_vec if_negative, wide_vec otherwise) {
    return (wide_vec)vbslq_s64(vcltzq_s64((int64x2_t)tested), (int64x2_t)if_negative, (int64x2_t)otherwise);
}

BX_INLINE vec high_halves(wide_vec even, wide_vec odd) {
    return (vec)vtrn2q_s32((int32x4_t)even, (int32x4_t)odd);
}

BX_INLINE vec saturate_to_bytes(const vec *four) {
    int16x8_t first = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[0]), (int32x4_t)four[1]);
    int16x8_t second = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[2]), (int32x4_t)four[3]);
    return (vec)vqmovn_high_s16(vqmovn_s16(first), second);
}

BX_INLINE vec clamp_bytes(vec bytes, vec low, vec high) {
    return (vec)vminq_s8(vmaxq_s8((int8x16_t)bytes, (int8x16_t)low), (int8x16_t)high);
}

BX_INLINE vec shuffle_bytes(const char *sixteen, vec keys) {
    return (vec)vqtbl1q_u8(vld1q_u8((const uint8_t *)sixteen), (uint8x16_t)keys & 0x8f);
}

#include "kernels/kernels.h"

const bx_path bx_path_neon_dot = BX_PATH("neon-dot");
