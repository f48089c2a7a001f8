#include "probes/live/live_target.h"

#include <cstdlib>

#include "probes/live/injection.h"
#include "probes/live/program_run.h"

namespace detcheck {
namespace {

// Hands on the program's events as they arrive, so that a process that is paused can be inspected.
class InspectedRun : public Run {
 public:
  InspectedRun(std::unique_ptr<ProgramRun> program, std::shared_ptr<StreamNumbers> numbers)
      : program_(std::move(program)), numbers_(std::move(numbers)) {}

  const Event* next() override;
  Inspector* inspector() override { return last_ != nullptr && last_->is_paused() ? last_ : nullptr; }
  Outcome outcome() const override { return program_->outcome(); }

 private:
  int stream_of(const Process& process, int thread_stream);

  std::unique_ptr<ProgramRun> program_;
  std::shared_ptr<StreamNumbers> numbers_;
  std::map<std::pair<int, int>, int> streams_;  // By process and thread stream.
  std::set<int> taken_;
  Process* last_ = nullptr;
};

const Event* InspectedRun::next() {
  last_ = nullptr;
  const auto arrival = program_->next();
  if (!arrival) return nullptr;
  Event& event = *arrival->event;
  // What a launcher or a script that prepares data prints is no result of the training.
  if (arrival->process->state().stepless && (program_->has_steps() || numbers_->has_seen_steps())) {
    return &(event = stepless_process_unseen());
  }
  last_ = arrival->process;
  event.stream.rank = stream_of(*last_, last_->thread_stream());
  return &event;
}

// Until its first probe a process may yet turn out to take no steps, so it holds no stream of its own.
int InspectedRun::stream_of(const Process& process, int thread_stream) {
  if (!process.state().has_probes && thread_stream == 0) return process.state().hello.rank;
  const auto [entry, is_new] = streams_.try_emplace({process.number(), thread_stream});
  if (is_new) entry->second = numbers_->assign(process.state(), thread_stream, taken_);
  return entry->second;
}

class LiveTarget : public Target {
 public:
  LiveTarget(std::vector<std::string> command, ProgramOptions options)
      : command_(std::move(command)), options_(std::move(options)) {}

  std::unique_ptr<Run> start(const RunSettings& settings) override {
    auto program = std::make_unique<ProgramRun>(command_, settings, options_);
    if (settings.inspect) return std::make_unique<InspectedRun>(std::move(program), numbers_);
    return spool(std::move(program), *numbers_, settings);
  }

  Abilities abilities() const override { return {.lists_launches = true, .writes_op_reproducers = true}; }
  bool can_hide(const std::string& file) const override {
    return options_.guard != nullptr && options_.guard->can_hide(file);
  }

  Pins outside_pins() const override {
    const char* seed = std::getenv("PYTHONHASHSEED");
    const bool is_salted = seed == nullptr || *seed == '\0' || std::string_view(seed) == "random";
    return is_salted ? Pins{hash_seed_pin()} : Pins{};
  }

 private:
  std::vector<std::string> command_;
  ProgramOptions options_;
  std::shared_ptr<StreamNumbers> numbers_ = std::make_shared<StreamNumbers>();
};

}  // namespace

std::unique_ptr<Target> make_live_target(std::vector<std::string> command, ProgramOptions options) {
  if (command.empty()) throw Error("there is no command after `--`");
  return std::make_unique<LiveTarget>(std::move(command), std::move(options));
}

}  // namespace detcheck
