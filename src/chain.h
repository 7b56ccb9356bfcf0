/* An ordered sum: products pass through a chain of registers, for BX_CHAIN_WIDTH outputs abreast.
 *
 * The back end that includes this defines that width, BX_INLINE, BX_VECTOR_LOOP, BX_STAGE_LOOP, a chain_word
 * that holds every sum, and a bx_ordered_sum with lanes, skips_padding, order_free, stage_count and stages.
 * A chain starts as zeros. */

typedef struct {
    chain_word group[BX_CHAIN_WIDTH];
    chain_word registers[BX_MAX_SUM_STAGES][BX_CHAIN_WIDTH];
    chain_word overflowed[BX_CHAIN_WIDTH]; /* not 0 once any register changed a sum */
    int64_t group_products, stage_products[BX_MAX_SUM_STAGES];
} sum_chain;

BX_INLINE void add_and_fit(chain_word *__restrict held, chain_word *__restrict addend,
                           chain_word *__restrict overflowed, bx_sum_stage stage, bx_overflow mode) {
    BX_VECTOR_LOOP
    for (int lane = 0; lane < BX_CHAIN_WIDTH; lane++) {
        chain_word sum = held[lane] + addend[lane];
        held[lane] = bx_fit(sum, (chain_word)stage.low, (chain_word)stage.high, mode);
        overflowed[lane] |= held[lane] ^ sum;
        addend[lane] = 0;
    }
}

/* Adds `addend` into a stage's register, and clears it. */
BX_INLINE void absorb(sum_chain *chain, const bx_ordered_sum *sum, int64_t index, chain_word *addend) {
    bx_sum_stage stage = sum->stages[index];
    if (stage.overflow == BX_WRAP)
        add_and_fit(chain->registers[index], addend, chain->overflowed, stage, BX_WRAP);
    else if (stage.overflow == BX_SATURATE)
        add_and_fit(chain->registers[index], addend, chain->overflowed, stage, BX_SATURATE);
    else
        add_and_fit(chain->registers[index], addend, chain->overflowed, stage, BX_SATURATE_TO_ZERO);
}

/* Passes the open group on, and after it each partial sum that is full, or all of them. */
BX_INLINE void spill(sum_chain *chain, const bx_ordered_sum *sum, bool everything) {
    chain_word *addend = chain->group;
    int64_t *products = &chain->group_products;
    BX_STAGE_LOOP
    for (int64_t index = 0; index < sum->stage_count; index++) {
        if (*products > 0)
            absorb(chain, sum, index, addend);
        chain->stage_products[index] += *products;
        *products = 0;
        addend = chain->registers[index], products = &chain->stage_products[index];
        if (!everything && *products < sum->stages[index].products)
            break;
    }
}

BX_INLINE void add_bias(sum_chain *chain, const bx_ordered_sum *sum, const chain_word *bias) {
    chain_word addend[BX_CHAIN_WIDTH];
    for (int lane = 0; lane < BX_CHAIN_WIDTH; lane++)
        addend[lane] = bias[lane];
    absorb(chain, sum, sum->stage_count - 1, addend);
}

BX_INLINE void start_chain(sum_chain *chain, const bx_ordered_sum *sum, const chain_word *first_bias) {
    if (!sum->order_free)
        add_bias(chain, sum, first_bias);
    else
        for (int lane = 0; lane < BX_CHAIN_WIDTH; lane++)
            chain->registers[0][lane] = first_bias[lane];
}

/* One tap's product for each output. */
BX_INLINE void add_products(sum_chain *chain, const bx_ordered_sum *sum,
                            const chain_word *__restrict products, bool restarts, bool is_padding) {
    if (restarts)
        spill(chain, sum, true);
    if (sum->skips_padding && is_padding)
        return;
    for (int lane = 0; lane < BX_CHAIN_WIDTH; lane++)
        chain->group[lane] += products[lane];
    if (++chain->group_products == sum->lanes)
        spill(chain, sum, false);
}

/* Leaves the sums in the last stage's register. */
BX_INLINE void end_chain(sum_chain *chain, const bx_ordered_sum *sum, const chain_word *last_bias) {
    spill(chain, sum, true);
    add_bias(chain, sum, last_bias);
}
