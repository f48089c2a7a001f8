#pragma once

// Marks arithmetic that host and device share. It is always inlined, so that it takes on the
// instruction set of the kernel that calls it.
#ifdef __CUDACC__
#define DETCHECK_INLINE __host__ __device__ __forceinline__
#else
#define DETCHECK_INLINE inline __attribute__((always_inline))
#endif
