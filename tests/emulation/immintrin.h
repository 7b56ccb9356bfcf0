/* Stands in for the compiler's header: SIMDe computes each AVX-512 intrinsic with what this processor has. */
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define BX_OPAQUE(value) (void)(value)
