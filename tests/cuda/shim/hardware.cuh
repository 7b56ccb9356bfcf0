/* Stands in for cuda/hardware.cuh. */

BX_INLINE char *shared_memory() {
    return shared_bytes(0, 1);
}

template <int BYTES> BX_INLINE void copy_to_shared(uint32_t place, const void *from) {
    start_copy(place, from, BYTES);
}

template <int PENDING> BX_INLINE void await_copies() {
    land_copies(PENDING);
}

BX_INLINE void load_matrices(uint32_t (&words)[4], uint32_t place) {
    const Posted *rows = exchange_in_warp({{place}});
    const uint32_t lane = threadIdx.x % WARP;
    for (int matrix = 0; matrix < 4; matrix++)
        words[matrix] = ((const uint32_t *)shared_bytes(rows[8 * matrix + lane / 4].words[0], 16))[lane % 4];
}

template <bool SIGNED>
BX_INLINE void multiply_matrices(uint32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    multiply_fragments(exchange_in_warp({{a[0], a[1], a[2], a[3], b0, b1}}), SIGNED, sums);
}

template <bool SIGNED> BX_INLINE uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (SIGNED ? (int8_t)(a >> shift) : (uint8_t)(a >> shift)) * (int8_t)(b >> shift);
    return sum;
}

BX_INLINE int64_t multiply_add_wide(int32_t a, int32_t b, int64_t c) {
    return (int64_t)a * b + c;
}
