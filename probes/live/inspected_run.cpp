#include "probes/live/inspected_run.h"

namespace detcheck {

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

}  // namespace detcheck
