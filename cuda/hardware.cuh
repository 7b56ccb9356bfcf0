/* The only instructions that are not plain C++. The tests' host shim replaces this file, and no other.
 *
 * Places in shared memory are byte offsets. Words hold four bytes, the first in the lowest bits. */

BX_INLINE char *shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return memory;
}

BX_INLINE uint32_t shared_address(uint32_t place) {
    return (uint32_t)__cvta_generic_to_shared(shared_memory()) + place;
}

/* Starts a copy of 4, 8 or 16 aligned bytes. Before sm_80 it is done at once. */
template <int BYTES> BX_INLINE void copy_to_shared(uint32_t place, const void *from) {
#if __CUDA_ARCH__ >= 800
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(place)), "l"(from));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(place)), "l"(from),
                     "n"(BYTES));
#else
    using Bytes = Pack<uint32_t, BYTES / 4>;
    *(Bytes *)(shared_memory() + place) = *(const Bytes *)from;
#endif
}

/* Closes a group of this thread's copies. It may be empty. */
BX_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

/* Waits for all of this thread's groups but the newest PENDING. */
template <int PENDING> BX_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

/* Four matrices of 8 rows of 16 bytes. Lane 8m + r names row r of matrix m, and lane 4r + w gets word w of
 * row r of each matrix. */
BX_INLINE void load_matrices(uint32_t (&words)[4], uint32_t place) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(place))
                 : "memory");
}

/* sums[16][8] += a[16][32] * b[8][32], modulo 2^32, where b is signed. Lane 4g + t holds
 *     a:    word t of row g, word t of row g + 8, word t + 4 of row g, word t + 4 of row g + 8
 *     b:    words t and t + 4 of row g
 *     sums: columns 2t and 2t + 1 of row g, then of row g + 8 */
template <bool SIGNED>
BX_INLINE void multiply_matrices(uint32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(a_type)                                                                                          \
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." a_type ".s8.s32"                                   \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                                \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if (SIGNED)
        MMA("s8");
    else
        MMA("u8");
#undef MMA
}

/* sum + a . b, modulo 2^32, where b is signed. */
template <bool SIGNED> BX_INLINE uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
    if (SIGNED)
        asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    else
        asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* a * b + c. Left to itself, the compiler widens a factor before a loop, and then multiplies in 64 bits. */
BX_INLINE int64_t multiply_add_wide(int32_t a, int32_t b, int64_t c) {
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(c) : "r"(a), "r"(b));
    return c;
}
