#include "kernels/cpu/cpu_backend.h"

#include <sched.h>

#include "kernels/convolution.h"
#include "kernels/cpu/kernels.h"
#include "kernels/digest/host_digest.h"
#include "kernels/scatter_rules.h"

namespace detcheck {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, Isa isa) : machine_{isa, cpu::ThreadPool(threads)} {}

  Description describe() const override {
    return {.device = "cpu", .isa = name_of(machine_.isa), .threads = machine_.pool.threads()};
  }

  Tensor allocate(DType dtype, Shape shape) override {
    return Tensor::uninitialized(dtype, std::move(shape));
  }
  Tensor from_host(const Tensor& tensor) override { return tensor; }
  Tensor to_host(const Tensor& tensor) override { return tensor; }

  Tensor map(Fn fn, std::span<const Tensor> operands, const Shape& shape) override {
    return cpu::map(machine_, fn, operands, shape);
  }
  Tensor cast(const Tensor& tensor, DType dtype) override { return cpu::cast(machine_, tensor, dtype); }
  void copy(const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
            const Shape& extent) override {
    cpu::copy(machine_, source, from, target, to, extent);
  }
  Tensor matmul(const Product& product, const KernelChoice& kernel) override {
    return cpu::matmul(machine_, product, kernel);
  }
  Tensor convolve(const Convolution& convolution, const KernelChoice& kernel) override {
    if (kernel.family == KernelFamily::Reference || convolution.weights.has_storage()) {
      return cpu::convolve(machine_, convolution);
    }
    return add_runs_as_they_arrive(*this, convolution, kernel, [&](int64_t length) {
      return cpu::sum_runs_of_weights(machine_, convolution, length);
    });
  }
  Tensor top(const Tensor& tensor, int64_t count, bool largest) override {
    return cpu::top(machine_, tensor, count, largest);
  }
  Tensor reduce(Combine combine, const Tensor& tensor, const KernelChoice& kernel) override {
    return cpu::reduce(machine_, combine, tensor, kernel);
  }
  Tensor softmax(const Tensor& tensor, bool logarithm) override {
    return cpu::softmax(machine_, tensor, logarithm);
  }
  Tensor gather(const Tensor& tensor, const Tensor& rows) override {
    return cpu::gather(machine_, tensor, rows);
  }
  Tensor scatter(const Scatter& scatter, const KernelChoice& kernel) override {
    const bool native = kernel.family == KernelFamily::Native && order_matters(scatter);
    if (!native && widens(scatter)) return scatter_widened(*this, scatter);
    return cpu::scatter(machine_, scatter, native ? kernel : KernelChoice{KernelFamily::Reference});
  }
  Tensor draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) override {
    return cpu::draw(machine_, draw, key, dtype, shape);
  }
  Tensor draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) override {
    return cpu::draw_integers(machine_, low, high, key, shape);
  }

  Digest digest(const Tensor& tensor) override {
    Digest total;
    std::mutex mutex;
    machine_.pool.run_ranges(tensor.size(), 2 * cpu::kGrain, [&](int64_t begin, int64_t end) {
      const std::byte* elements = tensor.bytes() + begin * size_of(tensor.dtype());
      const Digest part = digest_elements(elements, tensor.dtype(), end - begin, begin, machine_.isa);
      const std::lock_guard lock(mutex);
      total += part;
    });
    return total;
  }

 private:
  cpu::Machine machine_;
};

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa isa : kIsasBestFirst) {
    if (runs_here(isa)) names.emplace_back(name_of(isa));
  }
  return names;
}

int available_threads() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::shared_ptr<Backend> make_cpu_backend(int threads, const std::string& isa) {
  if (threads < 1) throw Error("the number of threads must be at least 1, not " + std::to_string(threads));
  for (const Isa known : kIsasBestFirst) {
    if (isa == name_of(known) && runs_here(known)) return std::make_shared<CpuBackend>(threads, known);
  }
  std::string offered;
  for (const std::string& name : available_isas()) offered += (offered.empty() ? "" : ", ") + name;
  throw Error("this machine cannot run the instruction set `" + isa + "`; it has " + offered);
}

}  // namespace detcheck
