#include "probes/live/spooled_run.h"

#include <algorithm>

#include "probes/live/spool.h"

namespace detcheck {
namespace {

// For RunSettings::on_step and RunSettings::preview. It shows the first process of each rank that takes a
// step, and each step once all ranks have ended it.
class Preview {
 public:
  Preview(const ProgramRun& program, const RunSettings& settings) : program_(program), settings_(settings) {}

  void step_ended(const Process& process, Spool& spool, int64_t step) {
    if (!process.state().has_steps) return;
    Rank& rank = ranks_.try_emplace(process.state().hello.rank, &process, Spool::Reader(spool)).first->second;
    if (rank.process != &process) return;
    rank.steps = step + 1;
    const auto is_ahead = [&](const auto& entry) { return entry.second.steps > shown_; };
    while (std::ssize(ranks_) >= process.state().hello.ranks && std::ranges::all_of(ranks_, is_ahead)) {
      if (settings_.preview) show_step();
      ++shown_;
      if (settings_.on_step) settings_.on_step(shown_);
    }
  }

 private:
  struct Rank {
    const Process* process;
    Spool::Reader events;
    int64_t steps = 0;
  };

  void show_step() {
    const Outcome so_far = program_.outcome();
    for (auto& [number, rank] : ranks_) {
      while (Event* event = rank.events.next()) {
        event->stream.rank = number;
        settings_.preview(*event, so_far);
        if (event->as<StepEnd>() != nullptr) break;
      }
    }
  }

  const ProgramRun& program_;
  const RunSettings& settings_;
  std::map<int, Rank> ranks_;
  int64_t shown_ = 0;
};

class SpooledRun : public Run {
 public:
  SpooledRun(std::unique_ptr<ProgramRun> program, StreamNumbers& numbers, const RunSettings& settings) {
    Preview preview(*program, settings);
    int64_t abandoned_step = 0;
    while (const auto arrival = program->next()) {
      const auto& [process, event] = *arrival;
      Spool& spool = spools_[process->number()]
                         .try_emplace(process->thread_stream(), program->folder(), *process)
                         .first->second;
      spool.write(process->message());
      if (event->as<AbandonedLoss>() != nullptr) abandoned_step = std::max(abandoned_step, event->step);
      if (event->as<Probe>() != nullptr || event->as<StepEnd>() != nullptr || event->as<Invalid>() != nullptr)
        last_step_ = std::max(last_step_, event->step);
      if (event->as<StepEnd>() != nullptr && process->thread_stream() == 0)
        preview.step_ended(*process, spool, event->step);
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
      for (auto& [thread_stream, spool] : spools_[process->number()]) {
        if (standing(*process) < best) {
          unseen_due_ = true;
          continue;
        }
        Source& source =
            sources_.try_emplace(numbers.assign(process->state(), thread_stream, taken), Spool::Reader(spool))
                .first->second;
        source.ahead = source.events.next();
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
    event_ = std::move(*current_->second.ahead);
    event_.stream.rank = current_->first;
    // The ops after the last step make no step of their own, which a run without per-op probes would lack.
    step_ = std::exchange(event_.step, std::min(event_.step, last_step_));
    current_->second.ahead = current_->second.events.next();
    return &event_;
  }

  Outcome outcome() const override { return outcome_; }

 private:
  struct Source {
    int64_t step() const { return ahead != nullptr ? ahead->step : std::numeric_limits<int64_t>::max(); }

    Spool::Reader events;
    Event* ahead = nullptr;
  };

  static std::vector<const Process*> by_rank(const std::deque<Process>& processes) {
    std::vector<const Process*> sorted;
    sorted.reserve(processes.size());
    for (const Process& process : processes) sorted.push_back(&process);
    std::ranges::stable_sort(sorted, {}, [](const Process* one) {
      return std::tie(one->state().hello.rank, one->state().hello.name);
    });
    return sorted;
  }

  std::map<int, std::map<int, Spool>> spools_;  // By process and thread stream.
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
