/* Tables that one byte, two bytes or one 16-bit word index. */

BX_INLINE void look_up_items(char *restrict to, const char *restrict table, const uint8_t *restrict a,
                             const uint8_t *restrict b, int64_t key_size, int64_t count, size_t item_size) {
#define LOOK_UP(key)                                                                                         \
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; i++)                                              \
        memcpy(to + (size_t)i * item_size, table + (size_t)(key) * item_size, item_size)
    if (b)
        LOOK_UP(a[i] * 256 + b[i]);
    else if (key_size == 2)
        LOOK_UP(((const uint16_t *)a)[i]);
    else
        LOOK_UP(a[i]);
#undef LOOK_UP
}

#ifdef BX_HAS_SHUFFLE_BYTES
/* A shuffle reads 16 entries, and gives 0 for a negative key. So with each group of entries XORed with the
 * one before, the groups up to a key's own add up to its entry. Each half of the table is done like that. */
static void look_up_by_shuffles(char *to, const char *table, const uint8_t *keys, int64_t count) {
    typedef int8_t byte_vec __attribute__((vector_size(sizeof(vec))));
    char changes[256];
    for (int half = 0; half < 256; half += 128) {
        memcpy(changes + half, table + half, 16);
        for (int i = half + 16; i < half + 128; i++)
            changes[i] = table[i] ^ table[i - 16];
    }
    FOR_EACH_PIECE(at, count, (int64_t)sizeof(vec)) {
        const byte_vec key = (byte_vec)load_vec(keys + at);
        byte_vec rest = key & 127;
        vec lower = splat(0), upper = splat(0);
        BX_UNROLL
        for (int group = 0; group < 128; group += 16, rest -= 16) {
            lower ^= shuffle_bytes(changes + group, (vec)rest);
            upper ^= shuffle_bytes(changes + 128 + group, (vec)rest);
        }
        const vec entries = lower ^ ((lower ^ upper) & (vec)(key < 0));
        store_vec(to + at, entries);
    }
}
#endif

static void look_up_run(char *to, const bx_map *map, const uint8_t *a, const uint8_t *b, int64_t count) {
    const char *table = (const char *)map->table;
    const int64_t key_size = ((const bx_view *)map->inputs)->item_size;
#ifdef BX_HAS_SHUFFLE_BYTES
    if (!b && key_size == 1 && map->output.item_size == 1 && count >= (int64_t)sizeof(vec)) {
        look_up_by_shuffles(to, table, a, count);
        return;
    }
#endif
    WITH_ITEM_SIZE(map->output.item_size, look_up_items(to, table, a, b, key_size, count, size))
}
