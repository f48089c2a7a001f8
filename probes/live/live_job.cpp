#include "probes/live/live_job.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <deque>

#include "probes/live/injection.h"
#include "probes/live/own_command.h"
#include "probes/live/process.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

// The process connects anew for it, and replies to the request once it has hung up.
class TracedStep : public Run {
 public:
  TracedStep(Process& trainer, Redo how, const fs::path& folder) : trainer_(trainer) {
    remove_all(folder);
    create_directory(folder);
    const Descriptor listener = listen_at(folder / "socket", SOCK_STREAM);
    inject_probe({.probes = ProbeLevel::Ops, .replay = how == Redo::TracedWithReplays, .inspect = true}, 0,
                 folder);
    trainer.send(protocol::RedoStep{how});
    std::array<pollfd, 2> ready = {{{listener.get(), POLLIN}, {trainer.socket(), POLLIN}}};
    TEMP_FAILURE_RETRY(poll(ready.data(), ready.size(), -1));
    if (ready[0].revents != 0) step_.emplace(accept_from(listener), 0, folder);
  }
  TracedStep(const TracedStep&) = delete;
  TracedStep& operator=(const TracedStep&) = delete;
  ~TracedStep() override {
    try {
      while (TracedStep::next() != nullptr) {
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next request finds that it has died.
    }
  }

  const Event* next() override {
    while (step_) {
      if (Event* event = step_->next()) {
        event->stream.rank = trainer_.state().hello.rank;
        return event;
      }
      step_->socket() < 0 ? step_.reset() : step_->receive();
    }
    if (!std::exchange(has_ended_, true)) obstacle_ = trainer_.await_reply().error;
    return nullptr;
  }
  Inspector* inspector() override { return step_ && step_->is_paused() ? &*step_ : nullptr; }
  Outcome outcome() const override { return {.failure = obstacle_}; }

 private:
  Process& trainer_;
  std::optional<Process> step_;
  bool has_ended_ = false;
  std::string obstacle_;
};

class LiveTrainer : public Trainer {
 public:
  LiveTrainer(Descriptor socket, int number, const fs::path& folder)
      : process(std::move(socket), number, folder), folder_(folder) {}

  Ranks ranks() const override {
    const protocol::Hello& hello = process.state().hello;
    return {
        .count = hello.ranks, .seen = {hello.rank}, .hosts = {{hello.rank, host_name()}}, .job = hello.job};
  }
  std::string device() const override {
    const Outcome& outcome = process.state().outcome;
    const auto gpu = outcome.environment.find("gpu");
    return gpu == outcome.environment.end() ? outcome.device
                                            : fmt::format("{} ({})", outcome.device, gpu->second);
  }
  void begin_gathering() override { process.send(protocol::GatherWeights{}); }
  void end_gathering() override { process.await_reply(); }
  Redone redo(Redo how) override { return process.ask(protocol::RedoStep{how}).redone.value_or(Redone()); }
  std::unique_ptr<Run> trace(Redo how) override {
    return std::make_unique<TracedStep>(process, how, folder_ / "redo");
  }
  Capsule write_capsule(const fs::path& folder, int64_t most_bytes, const std::string& title) override {
    const protocol::Reply reply = process.ask(protocol::WriteCapsule{absolute(folder), most_bytes, title});
    return {reply.file.empty() ? fs::path() : folder / reply.file, reply.error};
  }
  void resume(bool stops) override {
    process.send(stops ? protocol::Request(protocol::Exit{}) : protocol::Resume{});
  }

  Process process;

 private:
  fs::path folder_;
};

class LiveJob : public Job {
 public:
  explicit LiveJob(std::vector<std::string> command)
      : command_(std::move(command), inject_probe({.watches = true}, 0, folder_.path()), folder_.path()) {}
  LiveJob(const LiveJob&) = delete;
  LiveJob& operator=(const LiveJob&) = delete;
  ~LiveJob() override { listener_ = Descriptor(); }

  std::optional<News> next(std::chrono::milliseconds patience) override;
  bool is_over() const override { return is_over_; }
  Outcome outcome() const override;

 private:
  std::optional<News> next_received();
  bool receive(std::chrono::milliseconds patience);

  ScratchFolder folder_;
  Descriptor listener_ = listen_at(folder_.path() / "socket", SOCK_STREAM);
  OwnCommand command_;
  std::deque<LiveTrainer> trainers_;
  std::optional<std::string> failure_;  // Once the command has exited.
  bool is_over_ = false;
};

std::optional<Job::News> LiveJob::next(std::chrono::milliseconds patience) {
  if (std::optional<News> news = next_received()) return news;
  const bool has_exited = failure_.has_value();
  const bool has_received = receive(has_exited ? std::chrono::milliseconds(0) : patience);
  is_over_ = has_exited && !has_received;
  return next_received();
}

std::optional<Job::News> LiveJob::next_received() {
  for (LiveTrainer& trainer : trainers_) {
    if (std::optional<Vitals> vitals = trainer.process.next_vitals())
      return News{&trainer, std::move(*vitals)};
  }
  return std::nullopt;
}

bool LiveJob::receive(std::chrono::milliseconds patience) {
  std::vector<pollfd> watched;
  for (const LiveTrainer& trainer : trainers_) watched.push_back({trainer.process.socket(), POLLIN});
  const size_t count = watched.size();
  watched.push_back({listener_.get(), POLLIN});
  watched.push_back({failure_ ? -1 : command_.end(), POLLIN});
  const int ready =
      TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), static_cast<int>(patience.count())));
  for (size_t i = 0; i < count; ++i) {
    if (watched[i].revents != 0) trainers_[i].process.receive();
  }
  if (watched[count].revents != 0)
    trainers_.emplace_back(accept_from(listener_), static_cast<int>(count), folder_.path());
  if (watched[count + 1].revents != 0) failure_ = command_.failure();
  return checked(ready, "wait for the command") > 0;
}

Outcome LiveJob::outcome() const {
  const auto first = std::ranges::min_element(
      trainers_, {}, [](const LiveTrainer& one) { return one.process.precedence(); });
  Outcome outcome = first == trainers_.end() ? Outcome() : first->process.state().outcome;
  outcome.failure = failure_.value_or("");
  for (const LiveTrainer& trainer : trainers_) {
    const Process::State& state = trainer.process.state();
    if (outcome.unfinished.empty()) outcome.unfinished = state.refusal;
    if (!state.has_steps) continue;
    Ranks own = trainer.ranks();
    outcome.ranks.count = std::max(outcome.ranks.count, own.count);
    outcome.ranks.seen.merge(own.seen);
    outcome.ranks.hosts.merge(own.hosts);
    if (outcome.ranks.job.empty()) outcome.ranks.job = own.job;
    // A launcher may exit with 0 whatever became of its workers.
    if (outcome.failure.empty()) outcome.failure = state.outcome.failure;
    if (is_over_ && outcome.failure.empty() && outcome.unfinished.empty() && !state.finished)
      outcome.unfinished = "a training process was killed, or had not finished when the command exited";
  }
  return outcome;
}

}  // namespace

std::unique_ptr<Job> start_job(std::vector<std::string> command) {
  return std::make_unique<LiveJob>(std::move(command));
}

}  // namespace detcheck
