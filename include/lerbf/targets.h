// The instruction sets that the kernels are compiled for: AVX-512, AVX2, SSE4, NEON, and scalar.
// Loops assume 1 to 16 float lanes, known at compile time, which rules out SVE and RVV.
#pragma once

#define HWY_DISABLED_TARGETS                                                                       \
    (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | LERBF_NEON | HWY_EMU128 | HWY_SCALAR))

#ifdef __aarch64__
#define LERBF_NEON HWY_NEON
#else
#define LERBF_NEON 0
#endif
