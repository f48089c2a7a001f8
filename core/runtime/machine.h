#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/model/tensor_source.h"
#include "core/program/program.h"

namespace detcheck {

// A backend, and the kernels that it uses where the model does not choose.
struct Device {
  std::shared_ptr<Backend> backend;
  KernelFamily kernels = KernelFamily::Native;
};

// The values of a program's slots in one run, and the working out of one instruction.
class Machine {
 public:
  // How one evaluation departs from the run's own.
  struct Trial {
    const Device* device = nullptr;
    std::optional<uint64_t> order_seed;
    std::vector<Tensor> substitutes;  // By input, in host memory; without storage for none.
    bool in_float64 = false;
  };

  Machine(const Model& model, const Program& program, Device device, uint64_t entropy);

  const Device& device() const { return device_; }
  void begin_step(int64_t step);

  // The instruction's result, which it does not keep. Throws Misfit or InvalidValue.
  Tensor compute(const Instruction& instruction, const Trial& trial);
  // The one element of a gate or a loss.
  double only_value(Slot slot, std::string_view what);

  const Tensor& operator[](Slot slot) const { return slots_[slot]; }
  void set(Slot slot, Tensor value, std::optional<Digest> digest = std::nullopt);
  void release(Slot slot) { slots_[slot].release(); }
  const Digest& digest(Slot slot);
  Tensor on_host(const Tensor& tensor) const { return device_.backend->to_host(tensor); }

 private:
  const Model* model_;
  Device device_;
  uint64_t entropy_;
  Slot step_number_;
  int64_t step_ = 0;
  std::vector<Tensor> slots_;
  std::vector<std::optional<Digest>> digests_;
  std::map<const TensorSpec*, TensorSource> sources_;
};

}  // namespace detcheck
