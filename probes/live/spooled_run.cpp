#include "probes/live/program_run.h"

#include <zstd.h>

#include <algorithm>
#include <fstream>

#include "probes/live/codec.h"
#include "probes/live/process.h"

namespace detcheck {
namespace {

// The events of one of a process's streams, compressed in a temporary file. They can be read while it grows,
// and after the process has gone.
class Spool {
 public:
  class Reader {
   public:
    explicit Reader(Spool& spool) : spool_(spool) {}
    // Valid until the next call; null if there is none yet.
    Event* next();

   private:
    Spool& spool_;
    size_t frames_read_ = 0;
    std::string frame_;
    std::string_view untaken_;
    Event event_;
  };

  // Throws Error, here and later, if the file cannot be written.
  Spool(const std::filesystem::path& folder, const Process& process);

  // Of the process's last event.
  void write(std::string_view message);

 private:
  struct Frame {
    std::streamoff start = 0;
    size_t size = 0;
  };

  void flush();

  std::fstream file_;
  int process_;
  std::shared_ptr<const std::vector<const Site*>> sites_;
  std::string unwritten_;
  std::vector<Frame> frames_;
};

Spool::Spool(const std::filesystem::path& folder, const Process& process)
    : file_(folder / "spool", std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary),
      process_(process.number()),
      sites_(process.sites()) {
  remove(folder / "spool");
}

void Spool::write(std::string_view message) {
  constexpr size_t kFrameSize = 1 << 20;
  const uint64_t size = message.size();
  unwritten_.append(reinterpret_cast<const char*>(&size), sizeof size).append(message);
  if (unwritten_.size() >= kFrameSize) flush();
}

void Spool::flush() {
  std::string frame(ZSTD_compressBound(unwritten_.size()), '\0');
  const size_t size = ZSTD_compress(frame.data(), frame.size(), unwritten_.data(), unwritten_.size(), 1);
  frames_.push_back({file_.seekp(0, std::ios::end).tellp(), size});
  checked(file_.write(frame.data(), static_cast<std::streamsize>(size)).flush() ? 0 : -1,
          "keep the run's events");
  unwritten_.clear();
}

Event* Spool::Reader::next() {
  if (untaken_.empty()) {
    if (frames_read_ == spool_.frames_.size() && !spool_.unwritten_.empty()) spool_.flush();
    if (frames_read_ == spool_.frames_.size()) return nullptr;
    const auto [start, size] = spool_.frames_[frames_read_++];
    std::string stored(size, '\0');
    checked(spool_.file_.seekg(start).read(stored.data(), std::ssize(stored)) ? 0 : -1,
            "read the run's events");
    frame_.resize(ZSTD_getFrameContentSize(stored.data(), size));
    ZSTD_decompress(frame_.data(), frame_.size(), stored.data(), size);
    untaken_ = frame_;
  }
  auto message =
      protocol::Decoder(*protocol::take_message(untaken_), *spool_.sites_).taken<protocol::Message>();
  return &(event_ = protocol::event_of(std::get<protocol::Observed>(std::move(message)), spool_.process_));
}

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
    while (std::ssize(ranks_) >= program_.own_ranks() && std::ranges::all_of(ranks_, is_ahead)) {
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

// All that a program has sent.
struct Recording {
  Recording(ProgramRun& program, StreamNumbers& numbers, const RunSettings& settings) {
    Preview preview(program, settings);
    int64_t abandoned_step = 0;
    while (const auto arrival = program.next()) {
      const auto& [process, event] = *arrival;
      Spool& spool = spools[process->number()]
                         .try_emplace(process->thread_stream(), program.folder(), *process)
                         .first->second;
      spool.write(process->message());
      if (event->as<AbandonedLoss>() != nullptr) abandoned_step = std::max(abandoned_step, event->step);
      const bool is_compared = event->as<Probe>() != nullptr && event->as<Probe>()->is_compared;
      if (is_compared || event->as<StepEnd>() != nullptr || event->as<Invalid>() != nullptr)
        last_step = std::max(last_step, event->step);
      if (event->as<StepEnd>() != nullptr && process->thread_stream() == 0)
        preview.step_ended(*process, spool, event->step);
    }
    outcome = program.outcome();
    if (!outcome.failure.empty()) last_step = std::max(last_step, abandoned_step);

    // A program that failed before its first probe still has ops to show.
    const auto standing = [](const Process& one) {
      return one.state().has_steps ? 2 : one.state().has_probes ? 1 : 0;
    };
    int best = 0;
    for (const Process& process : program.processes()) best = std::max(best, standing(process));
    std::set<int> taken;
    for (const Process* process : by_rank(program.processes())) {
      for (auto& [thread_stream, spool] : spools[process->number()]) {
        if (standing(*process) < best) {
          leaves_processes_out = true;
        } else {
          streams.emplace(numbers.assign(process->state(), thread_stream, taken), &spool);
        }
      }
    }
  }

  static std::vector<const Process*> by_rank(const std::deque<Process>& processes) {
    std::vector<const Process*> sorted;
    sorted.reserve(processes.size());
    for (const Process& process : processes) sorted.push_back(&process);
    std::ranges::stable_sort(sorted, {}, [](const Process* one) {
      return std::tie(one->state().hello.rank, one->state().hello.name);
    });
    return sorted;
  }

  std::map<int, std::map<int, Spool>> spools;  // By process and thread stream.
  std::map<int, Spool*> streams;
  int64_t last_step = 0;
  bool leaves_processes_out = false;
  Outcome outcome;
};

class SpooledRun : public Run {
 public:
  explicit SpooledRun(std::shared_ptr<Recording> recording)
      : recording_(std::move(recording)), unseen_due_(recording_->leaves_processes_out) {
    for (const auto& [stream, spool] : recording_->streams) {
      Source& source = sources_.try_emplace(stream, Spool::Reader(*spool)).first->second;
      source.ahead = source.events.next();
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
    step_ = std::exchange(event_.step, std::min(event_.step, recording_->last_step));
    current_->second.ahead = current_->second.events.next();
    return &event_;
  }

  Outcome outcome() const override { return recording_->outcome; }
  std::unique_ptr<Run> reread() const override { return std::make_unique<SpooledRun>(recording_); }

 private:
  struct Source {
    int64_t step() const { return ahead != nullptr ? ahead->step : std::numeric_limits<int64_t>::max(); }

    Spool::Reader events;
    Event* ahead = nullptr;
  };

  std::shared_ptr<Recording> recording_;
  std::map<int, Source> sources_;
  std::map<int, Source>::iterator current_;
  int64_t step_ = 0;
  bool unseen_due_;
  Event event_;
};

}  // namespace

std::unique_ptr<Run> spool(std::unique_ptr<ProgramRun> program, StreamNumbers& numbers,
                           const RunSettings& settings) {
  return std::make_unique<SpooledRun>(std::make_shared<Recording>(*program, numbers, settings));
}

}  // namespace detcheck
