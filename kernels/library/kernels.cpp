#include "kernels/library/include/detcheck/kernels.h"

#include <fmt/format.h>

#include <map>
#include <mutex>

#include "core/engine/plan.h"
#include "core/engine/selftest.h"
#include "kernels/common/module.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/library/views.h"

using namespace detcheck;

struct DetcheckPlan : Plan {
  using Plan::Plan;
};

struct DetcheckDevice {
  std::shared_ptr<Backend> backend;
  std::shared_ptr<Backend> host;  // Null if `backend` is the CPU.

  bool holds(const View& view) const {
    if (!host && !view.is_on_host()) throw Misfit("the CPU was given a tensor that is not in host memory");
    return !host || !view.is_on_host();
  }

  Tensor read(const View& view) const {
    if (!view.tensor().has_storage()) throw Misfit("an input whose values matter has no data");
    if (!holds(view)) return backend->from_host(view.dense(*host));
    // A GPU's kernels may not be handed a pointer that is not its own, even to no elements.
    if (view.tensor().size() == 0) return backend->allocate(view.tensor().dtype(), view.tensor().shape());
    return view.dense(*backend);
  }

  Tensor memory_of(const View& view) const {
    if (!view.tensor().has_storage()) throw Misfit("an output has no data");
    return holds(view) && view.is_dense() && view.tensor().size() > 0 ? view.tensor() : Tensor();
  }

  void write(const View& view, Tensor values) const {
    if (is_float(values.dtype()) && is_float(view.tensor().dtype()))
      values = backend->cast(values, view.tensor().dtype());
    if (!holds(view)) return view.fill(*host, backend->to_host(values));
    view.fill(*backend, values);
    if (!host) backend->finish();
  }
};

namespace {

thread_local std::string last_error;

template <class Work>
DetcheckStatus status_of(const Work& work) {
  try {
    work();
    return DetcheckDone;
  } catch (const std::exception& error) {
    last_error = error.what();
    const bool is_refusal = dynamic_cast<const Misfit*>(&error) != nullptr ||
                            dynamic_cast<const InvalidValue*>(&error) != nullptr;
    return is_refusal ? DetcheckRefused : DetcheckFailed;
  }
}

std::shared_ptr<Backend> open_cpu(int threads, const char* isa, DetcheckLendThreads lender) {
  return make_cpu_backend(threads == 0 ? available_threads() : threads,
                          isa != nullptr ? isa : available_isas().front(), Fusion::On, lender);
}

void require_selftest(const std::string& module, int ordinal, Backend& backend) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, std::vector<std::string>> failures;
  const std::lock_guard lock(mutex);
  if (!failures.contains({module, ordinal})) {
    std::vector<std::string> failed;
    for (const SelftestResult& result : selftest(backend)) {
      if (!result.passed()) failed.push_back(result.kernel);
    }
    failures[{module, ordinal}] = failed;
  }
  if (const std::vector<std::string>& failed = failures[{module, ordinal}]; !failed.empty()) {
    throw Error(
        fmt::format("on GPU {}, these kernels fail the self-test: {}", ordinal, fmt::join(failed, ", ")));
  }
}

DetcheckStatus draw(DetcheckDevice& device, const Draw& what, uint64_t key, const DLTensor& tensor) {
  return status_of([&] {
    const View view(tensor);
    const Tensor& like = view.tensor();
    if (!is_float(like.dtype())) throw Misfit("only floats are drawn");
    device.backend->offer(device.memory_of(view));
    const Tensor values = device.backend->draw(what, key, like.dtype(), like.shape());
    device.backend->offer({});
    device.write(view, values);
  });
}

}  // namespace

const char* detcheck_last_error() { return last_error.c_str(); }

DetcheckDevice* detcheck_open_cpu(int threads, const char* isa, DetcheckLendThreads lender) {
  DetcheckDevice* device = nullptr;
  status_of([&] { device = new DetcheckDevice{open_cpu(threads, isa, lender)}; });
  return device;
}

DetcheckDevice* detcheck_open_gpu(const char* module, int ordinal, void* stream) {
  DetcheckDevice* device = nullptr;
  status_of([&] {
    const std::shared_ptr<Backend> backend = load_backend(module, ordinal);
    backend->use_stream(stream);
    require_selftest(module, ordinal, *backend);
    device = new DetcheckDevice{backend, open_cpu(1, nullptr, nullptr)};
  });
  return device;
}

void detcheck_close(DetcheckDevice* device) { delete device; }

DetcheckPlan* detcheck_make_plan(const char* json) {
  DetcheckPlan* plan = nullptr;
  status_of([&] { plan = new DetcheckPlan(read_plan(json)); });
  return plan;
}

void detcheck_free_plan(DetcheckPlan* plan) { delete plan; }

DetcheckStatus detcheck_run(DetcheckDevice* device, const DetcheckPlan* plan, const DLTensor* tensors) {
  const DetcheckStatus status = status_of([&] {
    std::vector<Tensor> inputs;
    inputs.reserve(plan->input_count());
    for (size_t i = 0; i < plan->input_count(); ++i) {
      const View view(tensors[i]);
      inputs.push_back(plan->reads(i) ? device->read(view)
                                      : Tensor(view.tensor().dtype(), view.tensor().shape(), nullptr));
    }
    const std::vector<View> outputs(tensors + inputs.size(), tensors + inputs.size() + plan->output_count());
    std::vector<Tensor> memory;
    memory.reserve(outputs.size());
    for (const View& output : outputs) memory.push_back(device->memory_of(output));
    const std::vector<Tensor> results = plan->run(*device->backend, inputs, memory);
    for (size_t i = 0; i < outputs.size(); ++i) device->write(outputs[i], results[i]);
  });
  // Held kernels must not outlive the caller's tensors.
  if (status != DetcheckDone && !device->host) device->backend->finish();
  return status;
}

DetcheckStatus detcheck_draw_uniform(DetcheckDevice* device, double low, double high, uint64_t key,
                                     const DLTensor* tensor) {
  return draw(*device, {Draw::Kind::Uniform, low, high}, key, *tensor);
}

DetcheckStatus detcheck_draw_normal(DetcheckDevice* device, double mean, double deviation, uint64_t key,
                                    const DLTensor* tensor) {
  return draw(*device, {Draw::Kind::Normal, mean, deviation}, key, *tensor);
}
