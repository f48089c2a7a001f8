// Loaded into the user's process only when a CUDA tensor is met. It shares the framework's context.

#include <memory>

#include "kernels/cuda/digest.h"

namespace {

using detcheck::Digest;
using detcheck::cuda::check;

void digest_on(const detcheck::cuda::Stream& stream, const void* origin, const int64_t* layout,
               Digest* digest) {
  const auto rank = static_cast<size_t>(layout[1]);
  void* total = nullptr;
  check(cudaMallocAsync(&total, sizeof(Digest), stream.handle), "to allocate memory");
  const auto release = [&](void* memory) { cudaFreeAsync(memory, stream.handle); };
  const std::unique_ptr<void, decltype(release)> owner(total, release);
  check(cudaMemsetAsync(total, 0, sizeof(Digest), stream.handle), "to clear memory");
  detcheck::cuda::queue_digest(stream, origin, static_cast<detcheck::DType>(layout[0]), {layout + 2, rank},
                               {layout + 2 + rank, rank}, static_cast<Digest*>(total));
  check(cudaMemcpyAsync(digest, total, sizeof(Digest), cudaMemcpyDeviceToHost, stream.handle), "to copy");
  check(cudaStreamSynchronize(stream.handle), "while kernels ran");
}

}  // namespace

// As detcheck_digest, on a stream of the current device. False if this card, driver or view cannot take it.
extern "C" [[gnu::visibility("default")]] bool detcheck_cuda_digest(const void* origin, const int64_t* layout,
                                                                    Digest* digest, cudaStream_t stream,
                                                                    int multiprocessors) {
  try {
    digest_on({stream, multiprocessors}, origin, layout, digest);
    return true;
  } catch (const detcheck::Error&) {
    return false;
  }
}
