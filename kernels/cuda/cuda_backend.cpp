#include "kernels/cuda/cuda_backend.h"

#include <array>
#include <limits>

#include "core/math/order.h"
#include "kernels/common/convolution.h"
#include "kernels/common/scatter_rules.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/digest.h"
#include "kernels/cuda/dnn.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/scatter.h"

namespace detcheck {
namespace {

constexpr int64_t kDigestWords = sizeof(Digest) / sizeof(int64_t);
constexpr int64_t kDigestsPerPage = 4096;

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::string device, int ordinal, std::function<std::unique_ptr<Profiler>()> make_profiler)
      : device_(std::move(device)),
        gpu_(std::make_shared<cuda::Gpu>(ordinal)),
        make_profiler_(std::move(make_profiler)) {}

  Description describe() const override {
    return {.device = device_, .card = gpu_->name(), .threads = 0, .is_queued = true};
  }

  void use_stream(void* stream) override { gpu_->borrow(static_cast<cudaStream_t>(stream)); }
  void offer(const Tensor& memory) override { gpu_->offer(memory); }
  Tensor allocate(DType dtype, Shape shape) override { return gpu_->allocate(dtype, std::move(shape)); }
  Tensor from_host(const Tensor& tensor) override { return gpu_->upload(tensor); }
  Tensor to_host(const Tensor& tensor) override { return gpu_->download(tensor); }

  Tensor map(Fn fn, std::span<const Tensor> operands, const Shape& shape) override {
    return cuda::map(*gpu_, fn, operands, shape);
  }
  Tensor cast(const Tensor& tensor, DType dtype) override { return cuda::cast(*gpu_, tensor, dtype); }
  void copy(const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
            const Shape& extent) override {
    cuda::copy(*gpu_, source, from, target, to, extent);
  }

  Tensor matmul(const Product& product, const KernelChoice& kernel) override {
    const bool for_blas =
        is_float(product.left.dtype()) && product.left.size() > 0 && product.right.size() > 0;
    if (kernel.family == KernelFamily::Reference || !for_blas) return cuda::matmul(*gpu_, product);
    if (!blas_) blas_.emplace(*gpu_);
    return blas_->matmul(product);
  }
  // cuDNN's order cannot be steered, so a seeded one is taken as on the CPU.
  Tensor convolve(const Convolution& convolution, const KernelChoice& kernel) override {
    if (kernel.family == KernelFamily::Reference) return cuda::convolve(*gpu_, convolution);
    const bool order_is_free = !convolution.weights.has_storage();
    if (!order_is_free || !kernel.order_seed) {
      if (std::optional<Tensor> result = dnn_.convolve(*gpu_, convolution)) return *std::move(result);
    }
    if (!order_is_free) return cuda::convolve(*gpu_, convolution);
    return add_runs_as_they_arrive(*this, convolution, kernel, [&](int64_t length) {
      return cuda::sum_runs_of_weights(*gpu_, convolution, length);
    });
  }
  Tensor top(const Tensor& tensor, int64_t count, bool largest) override {
    return cuda::top(*gpu_, tensor, count, largest);
  }
  // Frameworks' reductions take no liberty on a GPU that would change between runs.
  Tensor reduce(Combine combine, const Tensor& tensor, const KernelChoice& /*kernel*/) override {
    return cuda::reduce(*gpu_, combine, tensor);
  }
  Tensor softmax(const Tensor& tensor, bool logarithm) override {
    return cuda::softmax(*gpu_, tensor, logarithm);
  }
  Tensor gather(const Tensor& tensor, const Tensor& rows) override {
    return cuda::gather(*gpu_, tensor, rows);
  }

  Tensor scatter(const Scatter& scatter, const KernelChoice& kernel) override {
    const bool native = kernel.family == KernelFamily::Native && order_matters(scatter);
    if (!native && widens(scatter)) return scatter_widened(*this, scatter);
    Tensor result = cuda::start_scatter(*gpu_, scatter);
    const auto plan = [&](int64_t chain_length, std::optional<uint64_t> seed) {
      return &plans_.plan_for(*gpu_, scatter.rows, {result.shape()[1], chain_length, seed});
    };
    if (native) {
      constexpr int64_t kOneChain = std::numeric_limits<int64_t>::max();
      cuda::scatter_atomically(*gpu_, scatter,
                               kernel.order_seed ? plan(kOneChain, kernel.order_seed) : nullptr, result);
    } else {
      cuda::scatter_sorted(*gpu_, scatter, *plan(order::kScatterChunk, std::nullopt), result);
    }
    return result;
  }

  Tensor draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) override {
    return cuda::draw(*gpu_, draw, key, dtype, shape);
  }
  Tensor draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) override {
    return cuda::draw_integers(*gpu_, low, high, key, shape);
  }

  Digest digest(const Tensor& tensor) override {
    const Tensor total = gpu_->zeros(DType::Int64, {kDigestWords});
    queue_digest(tensor, total.data<Digest>());
    return *gpu_->download(total).data<Digest>();
  }

  std::shared_ptr<const Digest> digest_later(const Tensor& tensor) override {
    const int64_t place = std::ssize(pending_) % kDigestsPerPage;
    if (place == 0) pages_.push_back(gpu_->zeros(DType::Int64, {kDigestsPerPage, kDigestWords}));
    queue_digest(tensor, pages_.back().data<Digest>() + place);
    return pending_.emplace_back(std::make_shared<Digest>());
  }

  void finish() override {
    if (pages_.empty()) gpu_->wait();
    size_t next = 0;
    for (const Tensor& page : pages_) {
      const Tensor totals = gpu_->download(page);
      for (int64_t i = 0; i < kDigestsPerPage && next < pending_.size(); ++i) {
        *pending_[next++] = totals.data<Digest>()[i];
      }
    }
    pages_.clear();
    pending_.clear();
  }

  Profiler* profiler() override {
    if (!profiler_) profiler_ = make_profiler_();
    return profiler_.get();
  }

 private:
  void queue_digest(const Tensor& tensor, Digest* total) {
    cuda::queue_digest(gpu_->stream(), tensor.bytes(), tensor.dtype(), std::array{tensor.size()},
                       std::array<int64_t, 1>{1}, total);
  }

  std::string device_;
  std::shared_ptr<cuda::Gpu> gpu_;
  std::optional<cuda::Blas> blas_;
  cuda::Dnn dnn_;
  cuda::ScatterPlans plans_;
  std::vector<Tensor> pages_;  // The totals of the pending digests.
  std::vector<std::shared_ptr<Digest>> pending_;
  std::function<std::unique_ptr<Profiler>()> make_profiler_;
  std::unique_ptr<Profiler> profiler_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(std::string device, int ordinal,
                                           std::function<std::unique_ptr<Profiler>()> make_profiler) {
  return std::make_unique<CudaBackend>(std::move(device), ordinal, std::move(make_profiler));
}

}  // namespace detcheck
