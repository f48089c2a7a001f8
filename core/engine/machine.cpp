#include "core/engine/machine.h"

#include <fmt/format.h>

#include "core/base/hash.h"

namespace detcheck {

uint64_t draw_key_of(const Instruction& instruction, uint64_t entropy, int64_t step) {
  if (instruction.op->freedom != Freedom::Draw) return 0;
  const uint64_t stream = hash_combine(instruction.seed.value_or(entropy), hash_text(instruction.site->node));
  return hash_combine(hash_combine(stream, step), instruction.worker);
}

Machine::Machine(const Model& model, const Program& program, Device device, uint64_t entropy, int64_t step)
    : model_(&model),
      device_(std::move(device)),
      entropy_(entropy),
      step_numbers_(program.step_numbers),
      steps_(step_numbers_.size()),
      slots_(program.constants),
      digests_(slots_.size()),
      gates_(slots_.size()) {
  for (Tensor& constant : slots_) {
    if (constant.has_storage()) constant = device_.backend->from_host(constant);
  }
  for (int worker = 0; worker < model.workers.count; ++worker) begin_step(worker, step);
  // Runs are read side by side, so each must see its files as they were when it began.
  for (const auto* list : {&program.init, &program.step}) {
    for (const Instruction& instruction : *list) {
      const TensorSpec* tensor = instruction.tensor;
      if (tensor != nullptr && tensor->source == TensorSpec::Source::File) compute(instruction, {});
    }
  }
}

void Machine::begin_step(int worker, int64_t step) {
  steps_[worker] = step;
  set(step_numbers_[worker], device_.backend->from_host(Tensor::from_integers({}, Shape{step})));
}

Tensor Machine::compute(const Instruction& instruction, const Trial& trial) {
  const Device& device = trial.device != nullptr ? *trial.device : device_;
  Backend& backend = instruction.on_host && device.host ? *device.host : *device.backend;
  backend.use_worker(instruction.worker);
  if (instruction.kind == Instruction::Kind::Load) {
    const TensorSpec& tensor = *instruction.tensor;
    // An initial value is the same wherever the run begins, and for every worker.
    const bool is_initial = instruction.site->phase == Phase::Init;
    const int64_t initial_step = tensor.is_drawn() ? 0 : model_->first_step;
    const int64_t step = is_initial ? initial_step : steps_[instruction.worker];
    const int worker = is_initial && tensor.is_drawn() ? 0 : instruction.worker;
    if (trial.entropy) return TensorSource(*model_, tensor, *trial.entropy).value(step, backend, worker);
    return sources_.try_emplace(&tensor, *model_, tensor, entropy_)
        .first->second.value(step, backend, worker);
  }

  const size_t count = instruction.inputs.size();
  const bool as_they_are =
      &backend == device_.backend.get() && trial.substitutes.empty() && !trial.in_float64;
  std::vector<Tensor> changed(as_they_are ? 0 : count);
  std::vector<const Tensor*> operands(count);
  for (size_t i = 0; i < count; ++i) {
    if (instruction.inputs[i] == kNoSlot) continue;
    operands[i] = &slots_[instruction.inputs[i]];
    if (as_they_are) continue;
    const DType dtype =
        trial.in_float64 && is_float(operands[i]->dtype()) ? DType::Float64 : operands[i]->dtype();
    if (instruction.reads(i)) {
      const bool substituted = i < trial.substitutes.size() && trial.substitutes[i].has_storage();
      changed[i] = backend.from_host(substituted ? trial.substitutes[i] : on_host(*operands[i]));
      if (changed[i].dtype() != dtype) changed[i] = backend.cast(changed[i], dtype);
    } else {
      changed[i] = Tensor(dtype, operands[i]->shape(), nullptr);
    }
    operands[i] = &changed[i];
  }
  if (instruction.kind == Instruction::Kind::Store) return *operands[0];

  OpCall call{AttributeReader(instruction.attributes),
              operands,
              backend,
              {trial.is_native ? KernelFamily::Native : kernels_of(instruction, device), trial.order_seed}};
  call.draw_key = draw_key_of(instruction, trial.entropy.value_or(entropy_), steps_[instruction.worker]);
  Tensor result = evaluate(*instruction.op, call, instruction.dtype);
  if (&backend != device.backend.get()) result = device.backend->from_host(backend.to_host(result));
  return result;
}

void Machine::require_one_element(Slot slot, std::string_view what) const {
  const Tensor& tensor = slots_[slot];
  if (tensor.size() != 1) {
    throw Misfit(fmt::format("{} must have one element, but has shape {}", what, to_string(tensor.shape())));
  }
}

bool Machine::is_open(Slot gate) {
  require_one_element(gate, "`when`");
  if (!gates_[gate]) gates_[gate] = on_host(slots_[gate]).at(0) != 0;
  return *gates_[gate];
}

void Machine::set(Slot slot, Tensor value, std::shared_ptr<const Digest> digest) {
  slots_[slot] = std::move(value);
  digests_[slot] = std::move(digest);
  gates_[slot].reset();
}

const std::shared_ptr<const Digest>& Machine::digest(Slot slot) {
  if (!digests_[slot]) digests_[slot] = device_.backend->digest_later(slots_[slot]);
  return digests_[slot];
}

}  // namespace detcheck
