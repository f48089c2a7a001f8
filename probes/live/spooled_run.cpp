#include "probes/live/spooled_run.h"

#include <algorithm>

#include "probes/live/preview.h"
#include "probes/trace/trace_file.h"

namespace detcheck {
namespace {

class SpooledRun : public Run {
 public:
  SpooledRun(std::unique_ptr<ProgramRun> program, StreamNumbers& numbers, const RunSettings& settings) {
    std::map<const Process*, std::map<int, TraceWriter>> writers;  // By lane.
    Preview preview(*program, settings);
    int64_t abandoned_step = 0;
    while (const auto arrival = program->next()) {
      const Event& event = *arrival->event;
      std::map<int, TraceWriter>& lanes = writers[arrival->process];
      auto writer = lanes.find(event.stream);
      if (writer == lanes.end())
        writer = lanes.try_emplace(event.stream, spool_path(*program, *arrival->process, event.stream)).first;
      writer->second.write(event);
      if (event.is_abandoned_loss()) {
        abandoned_step = std::max(abandoned_step, event.step);
      } else if (event.kind == Event::Kind::Probe || event.kind == Event::Kind::StepEnd ||
                 event.kind == Event::Kind::Invalid) {
        last_step_ = std::max(last_step_, event.step);
      }
      if (event.kind == Event::Kind::StepEnd && event.stream == 0)
        preview.step_ended(*arrival->process, event.step);
    }
    outcome_ = program->outcome();
    if (!outcome_.failure.empty()) last_step_ = std::max(last_step_, abandoned_step);

    // A program that failed before its first probe still has ops to show.
    const auto standing = [](const Process& one) {
      return one.state().has_steps ? 2 : one.state().has_probes ? 1 : 0;
    };
    int best = 0;
    for (const Process& process : program->processes()) best = std::max(best, standing(process));
    std::set<int> taken;
    for (const Process* process : by_rank(program->processes())) {
      for (auto& [lane, writer] : writers[process]) {
        writer.finish({});
        if (standing(*process) < best) {
          unseen_due_ = true;
          continue;
        }
        // An open file outlives its folder.
        Source& source = sources_[numbers.assign(process->state(), lane, taken)];
        source.run = open_trace(spool_path(*program, *process, lane));
        source.ahead = source.run->next();
      }
    }
    current_ = sources_.end();
  }

  const Event* next() override {
    if (std::exchange(unseen_due_, false)) return &(event_ = stepless_process_unseen());
    if (current_ == sources_.end() || current_->second.step() != step_) {
      current_ =
          std::ranges::min_element(sources_, {}, [](const auto& entry) { return entry.second.step(); });
    }
    if (current_ == sources_.end() || current_->second.ahead == nullptr) return nullptr;
    event_ = *current_->second.ahead;
    event_.stream = current_->first;
    // The ops after the last step make no step of their own, which a run without per-op probes would lack.
    step_ = std::exchange(event_.step, std::min(event_.step, last_step_));
    current_->second.ahead = current_->second.run->next();
    return &event_;
  }

  Outcome outcome() const override { return outcome_; }

 private:
  struct Source {
    int64_t step() const { return ahead != nullptr ? ahead->step : std::numeric_limits<int64_t>::max(); }

    std::unique_ptr<Run> run;
    const Event* ahead = nullptr;
  };

  static std::vector<const Process*> by_rank(const std::deque<Process>& processes) {
    std::vector<const Process*> sorted;
    sorted.reserve(processes.size());
    for (const Process& process : processes) sorted.push_back(&process);
    std::ranges::stable_sort(
        sorted, {}, [](const Process* one) { return std::tie(one->state().rank, one->state().name); });
    return sorted;
  }

  std::map<int, Source> sources_;
  std::map<int, Source>::iterator current_;
  int64_t step_ = 0;
  int64_t last_step_ = 0;
  bool unseen_due_ = false;
  Event event_;
  Outcome outcome_;
};

}  // namespace

std::unique_ptr<Run> spool(std::unique_ptr<ProgramRun> program, StreamNumbers& numbers,
                           const RunSettings& settings) {
  return std::make_unique<SpooledRun>(std::move(program), numbers, settings);
}

}  // namespace detcheck
