#include "kernels/cpu/cpu_backend.h"

#include <sched.h>

#include "kernels/common/convolution.h"
#include "kernels/common/scatter_rules.h"
#include "kernels/cpu/chain.h"
#include "kernels/digest/host_digest.h"

namespace detcheck {
namespace {

// A smaller result is worked out at once, so the scalars between two links do not break a chain.
constexpr int64_t kSmallestHeld = 4096;

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, Isa isa, Fusion fusion, LendThreads lender)
      : machine_{isa, cpu::ThreadPool(threads, lender)}, fuses_(fusion == Fusion::On) {}

  Description describe() const override {
    return {.device = "cpu",
            .isa = name_of(machine_.isa),
            .threads = machine_.pool.threads(),
            .is_queued = fuses_};
  }

  void offer(const Tensor& memory) override { machine_.offered = memory; }
  Tensor allocate(DType dtype, Shape shape) override { return machine_.new_result(dtype, std::move(shape)); }
  Tensor from_host(const Tensor& tensor) override { return tensor; }
  Tensor to_host(const Tensor& tensor) override { return finished(tensor); }

  Tensor map(Fn fn, std::span<const Tensor> operands, const Shape& shape) override {
    if (holds_back(element_count(shape))) return held_.map(fn, operands, shape);
    return at_once([&](cpu::Chain& chain) { return chain.map(fn, operands, shape); });
  }
  Tensor gather(const Tensor& tensor, const Tensor& rows) override {
    if (holds_back(tensor.shape()[0] * rows.size() * tensor.shape()[2])) return held_.gather(tensor, rows);
    return at_once([&](cpu::Chain& chain) { return chain.gather(finished(tensor), finished(rows)); });
  }
  Tensor cast(const Tensor& tensor, DType dtype) override {
    return cpu::cast(machine_, finished(tensor), dtype);
  }
  void copy(const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
            const Shape& extent) override {
    cpu::copy(idle(), source, from, target, to, extent);
  }
  Tensor matmul(const Product& product, const KernelChoice& kernel) override {
    return cpu::matmul(idle(), product, kernel);
  }
  Tensor convolve(const Convolution& convolution, const KernelChoice& kernel) override {
    if (kernel.family == KernelFamily::Reference || convolution.weights.has_storage()) {
      return cpu::convolve(idle(), convolution);
    }
    return add_runs_as_they_arrive(*this, convolution, kernel, [&](int64_t length) {
      return cpu::sum_runs_of_weights(idle(), convolution, length);
    });
  }
  Tensor top(const Tensor& tensor, int64_t count, bool largest) override {
    return cpu::top(idle(), tensor, count, largest);
  }
  Tensor reduce(Combine combine, const Tensor& tensor, const KernelChoice& kernel) override {
    return cpu::reduce(idle(), combine, tensor, kernel);
  }
  Tensor softmax(const Tensor& tensor, bool logarithm) override {
    return cpu::softmax(idle(), tensor, logarithm);
  }
  Tensor scatter(const Scatter& scatter, const KernelChoice& kernel) override {
    if (kernel.family == KernelFamily::Native && order_matters(scatter)) {
      return cpu::scatter(idle(), scatter, kernel, nullptr);
    }
    if (widens(scatter)) return scatter_widened(*this, scatter);
    // The gather stays held, and is dropped if this was its only reader.
    const bool can_wait = !held_.holds(scatter.base) && !held_.holds(scatter.rows);
    const cpu::Gathering* source = can_wait ? held_.gathering_of(scatter.updates) : nullptr;
    return cpu::scatter(source != nullptr ? machine_ : idle(), scatter, {KernelFamily::Reference}, source);
  }
  Tensor draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) override {
    return cpu::draw(machine_, draw, key, dtype, shape);
  }
  Tensor draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) override {
    return cpu::draw_integers(machine_, low, high, key, shape);
  }

  Digest digest(const Tensor& tensor) override {
    const std::byte* elements = finished(tensor).bytes();
    Digest total;
    std::mutex mutex;
    machine_.pool.run_ranges(tensor.size(), cpu::kGrain, [&](int64_t begin, int64_t end) {
      const Digest part = digest_elements(elements + begin * size_of(tensor.dtype()), tensor.dtype(),
                                          end - begin, begin, machine_.isa);
      const std::lock_guard lock(mutex);
      total += part;
    });
    return total;
  }
  std::shared_ptr<const Digest> digest_later(const Tensor& tensor) override {
    return held_.holds(tensor) ? held_.digest(tensor) : Backend::digest_later(tensor);
  }
  void finish() override { held_.run(); }

 private:
  bool holds_back(int64_t size) const { return fuses_ && size >= kSmallestHeld; }

  template <class AddLink>
  Tensor at_once(const AddLink& add_link) {
    cpu::Chain chain(machine_);
    Tensor result = add_link(chain);
    chain.run();
    return result;
  }

  const Tensor& finished(const Tensor& tensor) {
    if (held_.holds(tensor)) held_.run();
    return tensor;
  }

  cpu::Machine& idle() {
    held_.run();
    return machine_;
  }

  cpu::Machine machine_;
  bool fuses_;
  cpu::Chain held_{machine_};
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

std::shared_ptr<Backend> make_cpu_backend(int threads, const std::string& isa, Fusion fusion,
                                          LendThreads lender) {
  if (threads < 1) throw Error("the number of threads must be at least 1, not " + std::to_string(threads));
  for (const Isa known : kIsasBestFirst) {
    if (isa == name_of(known) && runs_here(known))
      return std::make_shared<CpuBackend>(threads, known, fusion, lender);
  }
  std::string offered;
  for (const std::string& name : available_isas()) offered += (offered.empty() ? "" : ", ") + name;
  throw Error("this machine cannot run the instruction set `" + isa + "`; it has " + offered);
}

}  // namespace detcheck
