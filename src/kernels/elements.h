/* Finding elements in memory, and converting them to and from the values of steps. */
#include <stdatomic.h>

BX_INLINE char *locate(bx_place place, char *const *slots) {
    return (char *)((uintptr_t)slots[place.slot] + place.offset);
}

BX_INLINE void add_to_counter(char *const *slots, int64_t counter, int64_t amount) {
    if (amount)
        atomic_fetch_add((_Atomic int64_t *)slots[BX_SLOT_COUNTERS] + counter, amount);
}

/* For sizes below 32 bytes, where a call would cost more than the copy. */
BX_INLINE void copy_few(char *to, const char *from, int64_t size) {
    BX_UNROLL
    for (int64_t piece = 16; piece > 0; piece /= 2)
        if (size & piece) {
            memcpy(to, from, (size_t)piece);
            to += piece, from += piece;
        }
}

BX_INLINE void copy_bytes(char *to, const char *from, int64_t size) {
    if (size < 32)
        copy_few(to, from, size);
    else
        memcpy(to, from, (size_t)size);
}

#define FOR_EACH_TYPE(INTEGER, FLOAT)                                                                        \
    INTEGER(BX_INT8, int8_t)                                                                                 \
    INTEGER(BX_UINT8, uint8_t)                                                                               \
    INTEGER(BX_INT16, int16_t)                                                                               \
    INTEGER(BX_UINT16, uint16_t)                                                                             \
    INTEGER(BX_INT32, int32_t)                                                                               \
    INTEGER(BX_UINT32, uint32_t)                                                                             \
    INTEGER(BX_INT64, int64_t)                                                                               \
    FLOAT(BX_FLOAT32, float)                                                                                 \
    FLOAT(BX_FLOAT64, double)

#define CONVERT(name, assignment)                                                                            \
    case name:                                                                                               \
        for (int64_t i = 0; i < count; i++)                                                                  \
            assignment;                                                                                      \
        break;

#define LOAD_INTEGER(name, type) CONVERT(name, to[i] = ((const type *)from)[i])
#define LOAD_FLOAT(name, type) CONVERT(name, to[i] = bx_bits(((const type *)from)[i]))
#define STORE_INTEGER(name, type) CONVERT(name, ((type *)to)[i] = (type)from[i])
#define STORE_FLOAT(name, type) CONVERT(name, ((type *)to)[i] = (type)bx_real(from[i]))
#define MOVE_SINGLE(name, type) CONVERT(name, ((int32_t *)to)[i] = ((const int32_t *)from)[i])

/* A register holds int32 or float32 values if it is `narrow`, and otherwise int64 values or doubles. */
static void load_register(void *restrict held, bool narrow, const void *restrict from, int64_t type,
                          int64_t count) {
    if (narrow) {
        int32_t *restrict to = held;
        switch (type) { FOR_EACH_TYPE(LOAD_INTEGER, MOVE_SINGLE) }
    } else {
        int64_t *restrict to = held;
        switch (type) { FOR_EACH_TYPE(LOAD_INTEGER, LOAD_FLOAT) }
    }
}

static void store_register(void *restrict to, int64_t type, const void *restrict held, bool narrow,
                           int64_t count) {
    if (narrow) {
        const int32_t *restrict from = held;
        switch (type) { FOR_EACH_TYPE(STORE_INTEGER, MOVE_SINGLE) }
    } else {
        const int64_t *restrict from = held;
        switch (type) { FOR_EACH_TYPE(STORE_INTEGER, STORE_FLOAT) }
    }
}
