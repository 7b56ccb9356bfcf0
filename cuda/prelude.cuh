/* What every kernel starts with.
 *
 * The launcher then declares the kernel's types, its constants in capitals and its Arguments, includes one
 * .cu file, and defines the functions of steps that the file declares. No buffer has 2^31 elements, over all
 * the stimuli of a launch, so indices have 32 bits. */
#include "summation.h"

#define BX_INLINE static __device__ __forceinline__
#define BX_UNROLL _Pragma("unroll")
#define BX_KEEP_LOOP _Pragma("unroll 1")
#define BX_VECTOR_LOOP BX_UNROLL

constexpr int WARP = 32;
constexpr uint32_t ALL_LANES = 0xffffffff;

/* Items that are moved by one instruction. */
template <class Item, int COUNT> struct alignas(sizeof(Item) * COUNT < 16 ? sizeof(Item) * COUNT : 16) Pack {
    Item items[COUNT];
};

#include "hardware.cuh"

template <class Item> constexpr bool IS_FLOAT = (Item)0.5 != 0;

/* Between elements in memory and the 64-bit values of steps. */
template <class Item> BX_INLINE int64_t widen(Item item) {
    return IS_FLOAT<Item> ? bx_bits((double)item) : (int64_t)item;
}

template <class Item> BX_INLINE Item narrow(int64_t value) {
    return IS_FLOAT<Item> ? (Item)bx_real(value) : (Item)value;
}

/* Adds to one of a stimulus's counters. The whole warp must call it, and mostly needs one atomic. */
BX_INLINE void tally(uint64_t *counter, uint32_t stimulus, uint32_t counters, uint32_t amount) {
    const bool with_first_lane = stimulus == __shfl_sync(ALL_LANES, stimulus, 0);
    uint32_t total = with_first_lane ? amount : 0;
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        total += __shfl_xor_sync(ALL_LANES, total, distance);
    if (with_first_lane)
        amount = threadIdx.x % WARP == 0 ? total : 0;
    if (amount)
        atomicAdd(counter + (uint64_t)stimulus * counters, (uint64_t)amount);
}
