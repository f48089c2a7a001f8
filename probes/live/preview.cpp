#include "probes/live/preview.h"

#include <algorithm>

#include "probes/trace/trace_file.h"

namespace detcheck {

std::filesystem::path spool_path(const ProgramRun& program, const Process& process, int lane) {
  return program.folder() / (std::to_string(process.number()) + "." + std::to_string(lane));
}

void Preview::step_ended(const Process& process, int64_t step) {
  if (!process.state().has_steps) return;
  Rank& rank = ranks_.try_emplace(process.state().rank, Rank{&process}).first->second;
  if (rank.process != &process) return;
  rank.steps = step + 1;
  const auto is_ahead = [&](const auto& entry) { return entry.second.steps > shown_; };
  while (std::ssize(ranks_) >= process.state().ranks && std::ranges::all_of(ranks_, is_ahead)) {
    if (settings_.preview) show_step();
    ++shown_;
    if (settings_.on_step) settings_.on_step(shown_);
  }
}

void Preview::show_step() {
  const Outcome so_far = program_.outcome();
  for (auto& [number, rank] : ranks_) {
    if (!rank.events) rank.events = open_trace(spool_path(program_, *rank.process, 0));
    while (const Event* spooled = rank.events->next()) {
      Event event = *spooled;
      event.stream = number;
      settings_.preview(event, so_far);
      if (event.kind == Event::Kind::StepEnd) break;
    }
  }
}

}  // namespace detcheck
