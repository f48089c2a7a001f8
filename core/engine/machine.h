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
  std::shared_ptr<Backend> host;  // For the nodes that ask for the CPU, if `backend` is not it.
};

// A node that is moved from a GPU to the CPU repeats, as it does in a framework, unless it asks otherwise.
inline KernelFamily kernels_of(const Instruction& instruction, const Device& device) {
  return instruction.kernel.value_or(instruction.on_host && device.host ? KernelFamily::Reference
                                                                        : device.kernels);
}

// `entropy` stands in for a missing seed.
uint64_t draw_key_of(const Instruction& instruction, uint64_t entropy, int64_t step);

// The values of a program's slots in one run, and the working out of one instruction.
class Machine {
 public:
  // How one evaluation departs from the run's own.
  struct Trial {
    const Device* device = nullptr;
    std::optional<uint64_t> order_seed;
    bool is_native = false;           // Whatever the model and the run choose.
    std::optional<uint64_t> entropy;  // For a draw without a seed.
    std::vector<Tensor> substitutes;  // By input, in host memory; without storage for none.
    bool in_float64 = false;
  };

  Machine(const Model& model, const Program& program, Device device, uint64_t entropy, int64_t step);

  const Device& device() const { return device_; }
  void begin_step(int worker, int64_t step);

  // The instruction's result, which it does not keep. Throws Misfit or InvalidValue.
  Tensor compute(const Instruction& instruction, const Trial& trial);
  // Throws Misfit unless it has one element, as a gate and a loss must.
  void require_one_element(Slot slot, std::string_view what) const;
  bool is_open(Slot gate);

  const Tensor& operator[](Slot slot) const { return slots_[slot]; }
  void set(Slot slot, Tensor value, std::shared_ptr<const Digest> digest = nullptr);
  void release(Slot slot) { slots_[slot].release(); }
  // As Backend::digest_later.
  const std::shared_ptr<const Digest>& digest(Slot slot);
  Tensor on_host(const Tensor& tensor) const { return device_.backend->to_host(tensor); }

 private:
  const Model* model_;
  Device device_;
  uint64_t entropy_;
  std::vector<Slot> step_numbers_;
  std::vector<int64_t> steps_;  // By worker.
  std::vector<Tensor> slots_;
  std::vector<std::shared_ptr<const Digest>> digests_;
  std::vector<std::optional<bool>> gates_;  // Reading one waits for the device, and many ops share it.
  std::map<const TensorSpec*, TensorSource> sources_;
};

}  // namespace detcheck
