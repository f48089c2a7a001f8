#include "probes/live/program_run.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "probes/live/injection.h"

namespace detcheck {
namespace {

// A process may wait for ever on one that has stopped, as a later stage of a pipeline does.
constexpr int kSilenceAfterStopMs = 60'000;

uint64_t fresh_entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

Descriptor listen_at(const std::string& path) {
  sockaddr_un address{AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    throw Error(fmt::format("{} is too long a path for a socket; set TMPDIR to a shorter one", path));
  }
  path.copy(address.sun_path, path.size());
  Descriptor listener(checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  checked(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "name a socket");
  checked(listen(listener.get(), SOMAXCONN), "listen on a socket");
  return listener;
}

// Whose word counts for the device and environment: the first rank that trains.
auto precedence(const Process& process) {
  return std::tuple(!process.state().has_steps, !process.state().has_probes, process.state().rank);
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

}  // namespace

ProgramRun::ProgramRun(const std::vector<std::string>& command, const RunSettings& settings)
    : entropy_(settings.entropy ? *settings.entropy : fresh_entropy()),
      child_(command, [&](const std::filesystem::path& folder) {
        listener_ = listen_at(folder / "socket");
        return inject_probe(settings, entropy_, folder);
      }) {}

std::optional<ProgramRun::Arrival> ProgramRun::next() {
  do {
    for (; turn_ < processes_.size(); ++turn_) {
      if (Event* event = processes_[turn_].next()) return Arrival{&processes_[turn_], event};
    }
    turn_ = 0;
  } while (wait_for_news());
  return std::nullopt;
}

bool ProgramRun::wait_for_news() {
  const bool any_stopped =
      std::ranges::any_of(processes_, [](const Process& one) { return one.state().stopped; });
  if (any_stopped && have_all_stopped() && !std::exchange(killed_, true)) child_.kill();

  std::vector<pollfd> watched;
  for (const Process& process : processes_) watched.push_back({process.socket(), POLLIN});
  const size_t count = watched.size();
  for (const int other : {listener_.get(), child_.output(), failure_ ? -1 : child_.ending()}) {
    watched.push_back({other, POLLIN});
  }
  const int patience = failure_ ? 0 : any_stopped ? kSilenceAfterStopMs : -1;
  if (checked(TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), patience)), "wait for the command") ==
      0) {
    if (!failure_) child_.kill();
    return !failure_;
  }

  for (size_t i = 0; i < count; ++i) {
    if (watched[i].revents != 0) processes_[i].receive();
  }
  if (watched[count].revents != 0) {
    const int socket = checked(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept a process");
    processes_.emplace_back(Descriptor(socket), static_cast<int>(count));
  }
  if (watched[count + 1].revents != 0) child_.read_output();
  if (watched[count + 2].revents != 0) {
    failure_ = child_.wait();
    if (!killed_) last_ops_ = last_ops_in(folder());
  }
  return true;
}

bool ProgramRun::have_all_stopped() const {
  int stopped = 0;
  int ranks = 1;
  for (const Process& process : processes_) {
    const Process::State& state = process.state();
    if (!state.has_probes) continue;
    if (!state.finished) return false;
    ++stopped;
    ranks = std::max(ranks, state.ranks);
  }
  return stopped >= ranks;
}

bool ProgramRun::has_steps() const {
  return std::ranges::any_of(processes_, [](const Process& process) { return process.state().has_steps; });
}

Outcome ProgramRun::outcome() const {
  Outcome outcome;
  if (!processes_.empty()) outcome = std::ranges::min_element(processes_, {}, precedence)->state().outcome;
  outcome.entropy = entropy_;
  outcome.last_output = child_.last_output();
  if (failure_ && !killed_) outcome.failure = *failure_;
  for (const Process& process : processes_) {
    const Process::State& state = process.state();
    const Outcome& own = state.outcome;
    outcome.unseeded.insert(own.unseeded.begin(), own.unseeded.end());
    outcome.files_read.insert(own.files_read.begin(), own.files_read.end());
    outcome.files_written.insert(own.files_written.begin(), own.files_written.end());
    // A launcher may exit with 0 whatever became of its workers.
    if (!own.failure.empty() && outcome.failure.empty()) outcome.failure = own.failure;
    if (failure_ && outcome.failure.empty() && state.has_probes && !state.finished) {
      outcome.failure = "a training process was killed before it had finished";
    }
  }
  if (!outcome.failure.empty()) outcome.failure += last_ops_;
  return outcome;
}

}  // namespace detcheck
