/* Stands in for the compiler's header: SIMDe computes each AVX-512 intrinsic with what this processor has. */
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define BX_OPAQUE(value) (void)(value)

/* SIMDe 0.7 has no masked stores. */
static inline void store_masked(void *to, uint64_t mask, const void *bytes) {
    for (int index = 0; index < 64; index++)
        if (mask >> index & 1)
            ((char *)to)[index] = ((const char *)bytes)[index];
}
#define __mmask16 uint16_t
#define __mmask32 uint32_t
#define _mm_mask_storeu_epi8(to, mask, bytes) store_masked(to, mask, (__m128i[]){bytes})
#define _mm256_mask_storeu_epi8(to, mask, bytes) store_masked(to, mask, (__m256i[]){bytes})
#define _mm512_mask_storeu_epi8(to, mask, bytes) store_masked(to, mask, (__m512i[]){bytes})
