// All that detcheck loads into the user's process, through ctypes, so that one build serves every CPython.

#include "kernels/digest/host_digest.h"

// `layout` is a DType and a rank, then that many sizes and strides.
extern "C" [[gnu::visibility("default")]] void detcheck_digest(const void* origin, const int64_t* layout,
                                                               detcheck::Digest* digest) {
  const auto rank = static_cast<size_t>(layout[1]);
  *digest = detcheck::digest_view(origin, static_cast<detcheck::DType>(layout[0]), {layout + 2, rank},
                                  {layout + 2 + rank, rank});
}
