#include "core/engine/executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <set>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/engine/backlog.h"
#include "core/engine/replay.h"
#include "core/engine/run_profile.h"
#include "core/engine/scheduler.h"

namespace detcheck {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Instruction::Kind;

uint64_t entropy_for(const RunSettings& settings) {
  if (settings.resume) return settings.resume->entropy;
  if (settings.entropy) return *settings.entropy;
  std::random_device device;
  return (uint64_t{device()} << 31U) ^ device();  // Of 63 bits, so that a model file can hold it as a seed.
}

uint64_t hash_of(const Attribute& attribute) {
  if (const auto* whole = std::get_if<int64_t>(&attribute)) return *whole;
  if (const auto* number = std::get_if<double>(&attribute)) return std::bit_cast<uint64_t>(*number);
  if (const auto* text = std::get_if<std::string>(&attribute)) return hash_text(*text);
  const auto* list = std::get_if<Shape>(&attribute);
  return list != nullptr ? hash_text(to_string(*list)) : 0;
}

class Executor : public Run, public Inspector {
 public:
  Executor(std::shared_ptr<const LoweredModel> lowered, const RunSettings& settings, Device device,
           std::optional<Device> other_side)
      : lowered_(std::move(lowered)),
        program_(lowered_->program),
        settings_(settings),
        step_(settings.resume ? settings.resume->step : lowered_->model.first_step),
        end_(lowered_->model.first_step +
             std::min(settings.steps.value_or(lowered_->model.steps), INT64_MAX / 2)),
        scheduler_(program_, lowered_->model.workers.is_async,
                   settings.schedule.value_or(lowered_->model.workers.schedule.value_or(Schedule())), step_,
                   end_),
        entropy_(entropy_for(settings)),
        machine_(lowered_->model, program_, std::move(device), entropy_, step_),
        other_side_(std::move(other_side)),
        updates_parameters_(std::ranges::any_of(program_.step, &Instruction::writes_parameter)),
        backend_(*machine_.device().backend),
        runs_ahead_(backend_.describe().is_queued && !settings.inspect && !other_side_),
        backlog_(backend_),
        profile_(backend_.profiler(), settings.list_launches),
        is_probed_(program_.constants.size()) {
    for (const Instruction& instruction : program_.step) {
      if (instruction.kind == Kind::Probe) is_probed_[instruction.inputs[0]] = true;
    }
  }

  const Event* next() override {
    const Clock::time_point start = Clock::now();
    Event* event = runs_ahead_ ? next_from_backlog() : next_at_once();
    step_time_ += Clock::now() - start;
    if (auto* end = event != nullptr ? std::get_if<StepEnd>(&event->what) : nullptr) {
      end->seconds = std::chrono::duration<double>(std::exchange(step_time_, {})).count();
      profile_.end_step();
    }
    return event;
  }

  Inspector* inspector() override {
    if (runs_ahead_) return backlog_.inspector();
    return current_ != nullptr && (current_->kind == Kind::Probe || result_.has_storage()) ? this : nullptr;
  }

  Outcome outcome() const override {
    const Backend::Description about = backend_.describe();
    Outcome outcome{.device = about.device,
                    .kernels = machine_.device().kernels == KernelFamily::Reference ? "reference" : "native",
                    .isa = about.isa,
                    .threads = about.threads,
                    .entropy = entropy_,
                    .failure = is_interrupted_ ? kInterrupted : "",
                    .launches = profile_.launches(),
                    .perturbed = perturbed_};
    if (!about.card.empty()) outcome.environment["gpu"] = about.card;
    return outcome;
  }

  Tensor operand(size_t read) override {
    const TensorUse& use = event_.op() != nullptr ? event_.op()->reads[read] : event_.as<Probe>()->tensor;
    return machine_.on_host(machine_[static_cast<Slot>(use.storage)]);
  }
  Tensor result(size_t /*write*/) override { return machine_.on_host(result_); }

  std::vector<Tensor> replay(const std::vector<Tensor>& substitutes, Mode mode) override {
    Machine::Trial trial{.device = mode == Mode::OtherSide && other_side_ ? &*other_side_ : nullptr,
                         .in_float64 = mode == Mode::Float64};
    size_t read = 0;
    for (size_t i = 0; i < current_->inputs.size(); ++i) {
      const bool given = current_->reads(i) && read < substitutes.size();
      trial.substitutes.push_back(given ? substitutes[read++] : Tensor());
    }
    try {
      const Device& device = trial.device != nullptr ? *trial.device : machine_.device();
      return {device.backend->to_host(machine_.compute(*current_, trial))};
    } catch (const Error&) {
      return {};
    }
  }

 private:
  Event* next_at_once() {
    if (!advance()) return nullptr;
    settle();
    profile_.collect();
    return &event_;
  }

  // Waiting for the device after each op would undo a CPU's fusion, and hide a GPU's races.
  Event* next_from_backlog() {
    if (backlog_.empty()) {
      for (bool more = true; more && advance();) {
        more = event_.as<StepEnd>() == nullptr;
        backlog_.add(std::move(pending_));
      }
      backend_.finish();
      profile_.collect();
    }
    return backlog_.next();
  }

  void settle() {
    backend_.finish();
    pending_.settle(backend_);
  }

  // Runs up to the next event.
  bool advance() {
    while (!has_failed_ && !is_interrupted_) {
      commit();
      const Instruction* instruction = next_instruction();
      if (instruction == nullptr) return false;
      worker_ = instruction->worker;
      if (attempt(*instruction)) return true;
    }
    return false;
  }

  const Instruction* next_instruction() {
    if (initial_position_ < program_.init.size()) return &program_.init[initial_position_++];
    if (!std::exchange(initialized_, true)) snapshot_ = snapshot(step_);
    const Instruction* instruction = scheduler_.next();
    step_ = scheduler_.step();
    return instruction;
  }

  bool end_step() {
    using enum StepEnd::Update;
    const bool is_made = updated_.erase(worker_) > 0 || !updates_parameters_;
    const bool is_due = (step_ + 1) % lowered_->model.accumulate == 0;
    begin_event(StepEnd{.update = is_made ? Made : is_due ? Skipped : NotDue, .began_with = snapshot_});
    if (scheduler_.is_between_steps()) {
      snapshot_ = snapshot(step_ + 1);
      is_interrupted_ = interrupts() > 0 && step_ + 1 < end_;
    }
    machine_.begin_step(worker_, step_ + 1);
    return true;
  }

  std::shared_ptr<const Snapshot> snapshot(int64_t step) const {
    if (!settings_.snapshots) return nullptr;
    auto taken = std::make_shared<Snapshot>(Snapshot{step, entropy_, {}, machine_.device().backend});
    taken->variables.reserve(program_.variables.size());
    for (const Variable& variable : program_.variables) taken->variables.push_back(machine_[variable.slot]);
    return taken;
  }

  // After its initial value has been reported, since that explains the masks.
  void restore(const Snapshot& snapshot, Slot slot) {
    const auto variable = std::ranges::find(program_.variables, slot, &Variable::slot);
    const Tensor& value = snapshot.variables[variable - program_.variables.begin()];
    machine_.set(slot, backend_.from_host(snapshot.backend->to_host(value)));
  }

  // A result is kept back until its event has been seen, so that a store's old operands can be inspected.
  void commit() {
    if (current_ == nullptr) return;
    if (result_.has_storage()) machine_.set(current_->output, std::move(result_), result_digest_);
    result_ = {};
    for (const Slot slot : current_->last_reads) machine_.release(slot);
    current_ = nullptr;
  }

  bool attempt(const Instruction& instruction) {
    try {
      return run(instruction);
    } catch (const InvalidValue& invalid) {
      report_invalid(instruction, invalid);
    } catch (const Misfit& misfit) {
      if (!has_computed_size(instruction)) fail(instruction, misfit);
      report_invalid(instruction, misfit);
    } catch (const Error& error) {
      if (instruction.kind == Kind::Load) throw;  // It names its own place.
      fail(instruction, error);
    }
    return true;
  }

  [[noreturn]] void fail(const Instruction& instruction, const Error& cause) const {
    throw Error(fmt::format("{}: {}{}", place_of(lowered_->model, *instruction.site, instruction.line),
                            cause.what(), step_ > 0 ? fmt::format(", in step {}", step_) : "") +
                on_worker());
  }

  std::string on_worker() const {
    return lowered_->model.workers.count > 1 ? fmt::format(", on worker {}", worker_) : "";
  }

  // A size that comes from the data is a finding about the data, and not a mistake in the file.
  bool has_computed_size(const Instruction& instruction) const {
    for (size_t i = 0; i < instruction.inputs.size() && instruction.op != nullptr; ++i) {
      if (instruction.reads(i) && instruction.op->input(i).role == Role::Size &&
          !is_literal(instruction.inputs[i])) {
        return true;
      }
    }
    return false;
  }

  bool is_literal(Slot slot) const { return program_.constants[slot].has_storage(); }

  void report_invalid(const Instruction& instruction, const Error& cause) {
    begin_event(Invalid{instruction.site, cause.what() + on_worker(), snapshot_});
    current_ = nullptr;
    has_failed_ = true;
  }

  // Returns whether it made an event.
  bool run(const Instruction& instruction) {
    current_ = &instruction;
    backend_.use_worker(worker_);
    if (instruction.kind == Kind::EndStep) return end_step();
    if (instruction.kind == Kind::Probe) return probe(instruction);
    if (instruction.gate != kNoSlot && !machine_.is_open(instruction.gate))
      return report_skipped(instruction);
    Machine::Trial trial;
    if (settings_.reorder) trial.order_seed = hash_combine(entropy_, step_);
    {
      const RunProfile::Scope scope = profile_.enter(instruction.site, step_);
      result_ = machine_.compute(instruction, trial);
    }
    perturb(instruction);
    result_digest_.reset();
    if (instruction.writes_parameter) updated_.insert(worker_);
    if (!reports_ops()) {
      // A probe will ask for it, but only once it has left the cache.
      if (instruction.kind == Kind::Store && settings_.probes != ProbeLevel::None &&
          is_probed_[instruction.output]) {
        result_digest_ = backend_.digest_later(result_);
      }
      return false;
    }
    report_op(instruction);
    return true;
  }

  // Initial values are reported whatever the window, since they explain the masks of any step.
  bool reports_ops() const {
    return settings_.probes == ProbeLevel::Ops && (!initialized_ || step_ >= settings_.ops_from_step);
  }

  void perturb(const Instruction& instruction) {
    const Perturbation& perturbation = settings_.perturbation;
    if (perturbation.ops.empty() || !instruction.has_free_order() ||
        !perturbation.ops.contains({instruction.site->node, instruction.site->phase})) {
      return;
    }
    if (std::optional<Tensor> moved = perturbed(machine_, instruction, result_, step_, perturbation)) {
      result_ = std::move(*moved);
      ++perturbed_;
    }
  }

  // A variable that a gate has left alone still depends on the gate, as if no element of it were written.
  bool report_skipped(const Instruction& instruction) {
    if (instruction.kind != Kind::Store || !reports_ops()) return false;
    Op& op = begin_event(Op{instruction.site});
    op.reads.push_back(read_of(instruction.gate));
    op.writes.push_back({.storage = static_cast<uint64_t>(instruction.output),
                         .dtype = instruction.dtype,
                         .shape = {0},
                         .whole = false});
    pending_.digests.push_back(std::make_shared<Digest>());
    return true;
  }

  bool probe(const Instruction& instruction) {
    if (!initialized_ && settings_.resume) restore(*settings_.resume, instruction.inputs[0]);
    const bool is_loss = instruction.part == Part::Loss;
    const bool is_final = initialized_ && step_ == end_ - 1 && instruction.part != Part::Gradient;
    if (settings_.probes == ProbeLevel::None && !is_loss && !is_final && initialized_) return false;
    Probe& probe = begin_event(Probe{.name = instruction.name,
                                     .part = instruction.part,
                                     .phase = instruction.site->phase,
                                     .has_stable_name = true});
    if (is_loss) machine_.require_one_element(instruction.inputs[0], "`" + instruction.name + "`");
    pending_.operand = machine_[instruction.inputs[0]];
    if (lowered_->model.workers.are_replicas()) {
      probe.is_averaged = is_loss;
      if (instruction.part == Part::Parameter) probe.replica = 0;
    }
    probe.tensor = read_of(instruction.inputs[0]);
    return true;
  }

  void report_op(const Instruction& instruction) {
    Op& op = begin_event(Op{.site = instruction.site, .assigns = instruction.site->op == "Assign"});
    for (const auto& [name, attribute] : instruction.attributes) {
      op.arguments = hash_combine(op.arguments, hash_of(attribute));
    }
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const Slot slot = instruction.inputs[i];
      if (instruction.reads(i)) {
        op.reads.push_back(read_of(slot));
        if (shares_elements(machine_[slot], result_)) result_digest_ = pending_.digests.back();
      } else if (slot != kNoSlot) {
        for (const int64_t size : machine_[slot].shape()) op.arguments = hash_combine(op.arguments, size);
      }
    }
    if (instruction.gate != kNoSlot) op.reads.push_back(read_of(instruction.gate));
    if (!result_digest_) result_digest_ = backend_.digest_later(result_);
    pending_.digests.push_back(result_digest_);
    if (runs_ahead_ && result_.dtype() == DType::Float16) {
      pending_.result = result_;
      if (!op.reads.empty()) pending_.operand = machine_[static_cast<Slot>(op.reads[0].storage)];
    }
    op.writes.push_back({.storage = static_cast<uint64_t>(instruction.output),
                         .dtype = result_.dtype(),
                         .shape = result_.shape()});

    const bool may_reorder = instruction.has_free_order() && is_native(instruction, machine_.device());
    if (settings_.replay && (may_reorder || instruction.draws_unseeded()) &&
        !varied_.contains(instruction.site)) {
      settle();
      if (may_reorder) {
        replay_for_variation(machine_, instruction, result_, settings_.provoke, step_, op);
      } else {
        redraw_for_variation(machine_, instruction, result_, step_, op);
      }
      if (op.variation) varied_.insert(instruction.site);
    }
    if (other_side_) {
      settle();
      const Tensor other = machine_.compute(instruction, {.device = &*other_side_});
      if (other_side_->backend->digest(other) == *result_digest_) return;
      const bool are_reference =
          !is_native(instruction, machine_.device()) && !is_native(instruction, *other_side_);
      op.other_side = are_reference ? Op::OtherSide::DiffersOnReferenceKernels : Op::OtherSide::Differs;
    }
  }

  static bool shares_elements(const Tensor& a, const Tensor& b) {
    return a.bytes() == b.bytes() && a.size() == b.size() && a.dtype() == b.dtype();
  }

  // Where frameworks have no freedom, the native kernel is the reference one.
  static bool is_native(const Instruction& instruction, const Device& device) {
    const Freedom freedom = instruction.op != nullptr ? instruction.op->freedom : Freedom::None;
    return (freedom == Freedom::Split || freedom == Freedom::Order) &&
           kernels_of(instruction, device) == KernelFamily::Native;
  }

  template <class What>
  What& begin_event(What what) {
    pending_ = {{{.worker = worker_}, step_, std::move(what)}};
    return std::get<What>(event_.what);
  }

  // Its digest is filled in once the event is settled.
  TensorUse read_of(Slot slot) {
    pending_.digests.push_back(machine_.digest(slot));
    return {.storage = static_cast<uint64_t>(slot),
            .dtype = machine_[slot].dtype(),
            .shape = machine_[slot].shape(),
            .literal = is_literal(slot)};
  }

  std::shared_ptr<const LoweredModel> lowered_;
  const Program& program_;
  RunSettings settings_;
  int64_t step_;
  int64_t end_;
  Scheduler scheduler_;
  uint64_t entropy_;
  Machine machine_;
  std::optional<Device> other_side_;
  bool updates_parameters_;
  Backend& backend_;
  bool runs_ahead_;
  Backlog backlog_;
  RunProfile profile_;
  std::vector<bool> is_probed_;  // By slot.

  bool initialized_ = false;
  bool has_failed_ = false;
  bool is_interrupted_ = false;
  size_t initial_position_ = 0;
  int worker_ = 0;
  std::set<int> updated_;  // The workers that have written a parameter in their step.
  int64_t perturbed_ = 0;
  std::shared_ptr<const Snapshot> snapshot_;
  Clock::duration step_time_{};
  std::set<const Site*> varied_;

  const Instruction* current_ = nullptr;
  Tensor result_;
  std::shared_ptr<const Digest> result_digest_;
  PendingEvent pending_;
  Event& event_ = pending_.event;
};

}  // namespace

std::unique_ptr<Run> execute(std::shared_ptr<const LoweredModel> lowered, const RunSettings& settings,
                             Device device, std::optional<Device> other_side) {
  return std::make_unique<Executor>(std::move(lowered), settings, std::move(device), std::move(other_side));
}

}  // namespace detcheck
