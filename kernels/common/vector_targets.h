#pragma once

#include "kernels/common/isa.h"

// For a source that Highway compiles once for each instruction set. Include it before Highway's headers.
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

// The version of `NAME` that was compiled for `isa`.
#if defined(__x86_64__)
#define DETCHECK_VERSION_FOR(isa, NAME) \
  ((isa) == Isa::Avx512 ? N_AVX3::NAME : (isa) == Isa::Avx2 ? N_AVX2::NAME : *HWY_CHOOSE_FALLBACK(NAME))
#elif defined(__aarch64__)
#define DETCHECK_VERSION_FOR(isa, NAME) ((isa) == Isa::Neon ? N_NEON::NAME : *HWY_CHOOSE_FALLBACK(NAME))
#else
#define DETCHECK_VERSION_FOR(isa, NAME) (static_cast<void>(isa), *HWY_CHOOSE_FALLBACK(NAME))
#endif
