#include "probes/live/program_run.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "core/base/error.h"
#include "probes/live/injection.h"

namespace detcheck {
namespace {

using namespace std::chrono_literals;

// A process may wait for ever on one that has stopped, as a later stage of a pipeline does.
constexpr auto kSilenceAfterStop = 60s;
// A real job may have a checkpoint to write that someone needs.
constexpr auto kGrace = 10s;
constexpr auto kGraceOfRealJob = 60s;

uint64_t fresh_entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

// A process keeps the op that it is at in a file, and removes that as it finishes. Its events would come too
// late for an abort.
std::string last_ops_in(const std::filesystem::path& folder) {
  std::set<std::string> ops;
  for (const std::filesystem::directory_entry& file : std::filesystem::directory_iterator(folder)) {
    std::string op;
    if (file.path().extension() == ".began" && std::getline(std::ifstream(file.path()), op)) ops.insert(op);
  }
  return ops.empty() ? "" : fmt::format("; the last op that it began was {}", fmt::join(ops, ", or "));
}

// Adds what one process has told to what the others have.
void add_to(Outcome& all, const Outcome& own) {
  for (const Pin& pin : own.unseeded) {
    if (!has_pin(all.unseeded, pin)) all.unseeded.insert(pin);
  }
  all.perhaps_unseeded.insert(own.perhaps_unseeded.begin(), own.perhaps_unseeded.end());
  all.files_read.insert(own.files_read.begin(), own.files_read.end());
  all.files_written.insert(own.files_written.begin(), own.files_written.end());
  all.has_asynchronous_threads = all.has_asynchronous_threads || own.has_asynchronous_threads;
  all.add_uncovered(own);
  if (own.forced) {
    Forced& forced = all.forced ? *all.forced : all.forced.emplace();
    std::ranges::copy(own.forced->deviations, std::back_inserter(forced.deviations));
  }
  all.saved_as.insert(own.saved_as.begin(), own.saved_as.end());
  std::ranges::copy(own.generator_states, std::back_inserter(all.generator_states));
  for (const OutsideInput& input : own.inputs) {
    const auto known = std::ranges::find(all.inputs, input.lines, &OutsideInput::lines);
    if (known == all.inputs.end()) {
      all.inputs.push_back(input);
    } else {
      known->value += input.value;
    }
  }
}

}  // namespace

ProgramRun::ProgramRun(const std::vector<std::string>& command, const RunSettings& settings,
                       ProgramOptions options)
    : options_(std::move(options)), entropy_(settings.entropy ? *settings.entropy : fresh_entropy()) {
  child_.emplace(command, [&](const std::filesystem::path& folder) {
    listener_ = listen_at(folder / "socket", SOCK_STREAM);
    Launch launch{inject_probe(settings, entropy_, folder)};
    if (FileGuard* guard = options_.guard) {
      interception_.emplace(*guard).prepare(folder, launch);
      guard->begin_run();
      if (!settings.hidden_files.empty()) guard->hide(settings.hidden_files);
      leftover_reads_.emplace(guard->made_files());
    }
    return launch;
  });
  if (interception_) interception_->start(child_->take_trapped_calls());
}

ProgramRun::~ProgramRun() {
  try {
    if (!is_over_) end_early("");
    while (next()) {
    }
  } catch (const Error&) {
    // No file may be put back while a process could still write to it.
    child_.reset();
    settle_files();
  }
}

std::optional<ProgramRun::Arrival> ProgramRun::next() {
  do {
    for (; turn_ < processes_.size(); ++turn_) {
      if (processes_[turn_].is_paused()) last_progress_ = Clock::now();  // It was waiting for detcheck.
      if (Event* event = processes_[turn_].next()) return Arrival{&processes_[turn_], event};
    }
    turn_ = 0;
  } while (wait_for_news());
  return std::nullopt;
}

bool ProgramRun::wait_for_news() {
  if (is_over_) return false;
  if (!child_->is_gone()) {
    end_if_due();
    take_news(shutdown_ ? 20ms : 200ms);
    silence_ = Clock::now() - last_progress_;
    if (options_.on_wait) options_.on_wait();
  } else if (!take_news(0ms)) {
    if (!early_end_) last_ops_ = last_ops_in(folder());
    is_over_ = true;
    settle_files();
  }
  return !is_over_;
}

bool ProgramRun::take_news(std::chrono::milliseconds patience) {
  std::vector<pollfd> watched;
  for (const Process& process : processes_) watched.push_back({process.socket(), POLLIN});
  const size_t count = watched.size();
  for (const int other : {listener_.get(), child_->output(), child_->status_socket()})
    watched.push_back({other, POLLIN});
  const int ready =
      TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), static_cast<int>(patience.count())));
  if (checked(ready, "wait for the command") == 0) return false;

  for (size_t i = 0; i < count; ++i) {
    if (watched[i].revents == 0) continue;
    processes_[i].receive();
    last_progress_ = Clock::now();
  }
  if (watched[count].revents != 0) {
    Process& process = processes_.emplace_back(accept_from(listener_), static_cast<int>(count), folder());
    if (early_end_) process.dismiss();
  }
  if (watched[count + 1].revents != 0) {
    const std::string output = child_->read_output();
    if (options_.on_output) options_.on_output(output);
  }
  if (watched[count + 2].revents != 0) child_->read_status();
  return true;
}

void ProgramRun::end_if_due() {
  const bool any_stopped =
      std::ranges::any_of(processes_, [](const Process& one) { return one.state().stopped; });
  if (shutdown_) {
    if (!shutdown_->advance() || interrupts() > 1) child_->kill();
  } else if (child_->failure()) {
    // The command has exited, and may have left processes behind.
    shutdown_.emplace(child_->keeper(), std::set<pid_t>(), std::set<pid_t>(), kGrace);
  } else if (any_stopped && have_known_ranks_finished() &&
             (std::ssize(ranks().seen) >= own_ranks() || silence_ > kSilenceAfterStop)) {
    end_early("");
  } else if (options_.guard != nullptr && !refusal().empty()) {
    end_early(refusal());
  } else if (interrupts() > 0) {
    end_early(kInterrupted);
  } else if (options_.timeout && silence_.count() > *options_.timeout) {
    last_ops_ = last_ops_in(folder());
    end_early(
        fmt::format("the program made no progress for {:g} s, so --timeout ended it", *options_.timeout));
  } else if (any_stopped && silence_ > kSilenceAfterStop) {
    end_early("some processes never came to the step at which the others stopped");
  }
}

void ProgramRun::end_early(std::string failure) {
  early_end_ = std::move(failure);
  output_before_end_ = child_->last_output();
  if (options_.guard != nullptr) options_.guard->begin_ending();
  std::set<pid_t> trainers;
  std::set<pid_t> waiting;
  for (const Process& process : processes_) {
    const bool is_waiting = process.is_paused() || process.state().stopped;
    if (process.socket() < 0 || !(is_waiting || process.state().has_probes)) continue;
    trainers.insert(process.id());
    if (is_waiting || process.state().finished) waiting.insert(process.id());
  }
  shutdown_.emplace(child_->keeper(), trainers, waiting,
                    options_.guard != nullptr ? kGrace : kGraceOfRealJob);
  for (Process& process : processes_) process.dismiss();
}

void ProgramRun::settle_files() {
  interception_.reset();
  if (options_.guard == nullptr) return;
  std::set<std::string> written;
  for (const Process& process : processes_)
    written.insert(process.state().outcome.files_written.begin(),
                   process.state().outcome.files_written.end());
  undone_writes_ = options_.guard->end_run(written);
  if (leftover_reads_) made_files_ = leftover_reads_->finish(options_.guard->made_files());
  if (options_.puts_files_back) options_.guard->put_back();
}

bool ProgramRun::have_known_ranks_finished() const {
  return std::ranges::all_of(
      processes_, [](const Process& one) { return !one.state().is_rank() || one.state().finished; });
}

Ranks ProgramRun::ranks() const {
  Ranks ranks;
  for (const Process& process : processes_) {
    const protocol::Hello& hello = process.state().hello;
    if (!process.state().is_rank()) continue;
    ranks.count = std::max(ranks.count, hello.ranks);
    ranks.seen.insert(hello.rank);
    if (!hello.job.empty()) ranks.job = hello.job;
  }
  for (const int rank : ranks.are_all_seen() ? std::set<int>() : ranks.seen) ranks.hosts[rank] = host_name();
  return ranks;
}

// Ranks that join a job wait for one another there, so none takes a step before all are known.
int ProgramRun::own_ranks() const {
  const auto joined =
      std::ranges::any_of(processes_, [](const Process& one) { return one.state().hello.joins; });
  return joined ? static_cast<int>(ranks().seen.size()) : ranks().count;
}

std::string ProgramRun::refusal() const {
  for (const Process& process : processes_) {
    if (!process.state().refusal.empty()) return process.state().refusal;
  }
  return "";
}

bool ProgramRun::has_steps() const {
  return std::ranges::any_of(processes_, [](const Process& process) { return process.state().has_steps; });
}

Outcome ProgramRun::outcome() const {
  Outcome outcome;
  if (!processes_.empty())
    outcome = std::ranges::min_element(processes_, {}, &Process::precedence)->state().outcome;
  outcome.inputs.clear();
  outcome.generator_states.clear();
  if (outcome.forced) outcome.forced->deviations.clear();
  outcome.entropy = entropy_;
  const bool has_probes =
      std::ranges::any_of(processes_, [](const Process& one) { return one.state().has_probes; });
  outcome.last_output = early_end_ ? output_before_end_ : child_->last_output();
  if (is_over_) outcome.failure = early_end_.value_or(*child_->failure());
  outcome.ranks = ranks();
  for (const Process& process : processes_) {
    const Process::State& state = process.state();
    const Outcome& own = state.outcome;
    add_to(outcome, own);
    // Ranks launch the same kernels, and the first's stand for them all.
    if (state.hello.rank == (outcome.ranks.seen.empty() ? 0 : *outcome.ranks.seen.begin()))
      outcome.launches.by_site.insert(state.launches.by_site.begin(), state.launches.by_site.end());
    // A launcher or a helper may import what it does not use.
    if (outcome.unfinished.empty() && (state.has_probes || !has_probes)) outcome.unfinished = own.unfinished;
    // A launcher may exit with 0 whatever became of its workers.
    if (!own.failure.empty() && outcome.failure.empty()) outcome.failure = own.failure;
    if (is_over_ && !early_end_ && outcome.failure.empty() && state.has_probes && !state.finished) {
      outcome.failure = "a training process was killed before it had finished";
    }
  }
  outcome.files_read.insert(made_files_.read.begin(), made_files_.read.end());
  outcome.files_written.insert(made_files_.written.begin(), made_files_.written.end());
  for (const std::string& path : undone_writes_) outcome.files_written.erase(path);
  if (!outcome.failure.empty()) outcome.failure += last_ops_;
  outcome.is_refused = !refusal().empty();
  if (outcome.is_refused) outcome.failure = refusal();
  return outcome;
}

}  // namespace detcheck
