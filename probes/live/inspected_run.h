#pragma once

#include "probes/live/program_run.h"
#include "probes/live/streams.h"

namespace detcheck {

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

}  // namespace detcheck
