#include "probes/live/shutdown.h"

#include <dirent.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <vector>

namespace detcheck {
namespace {

// Python unwinds its stack on SIGINT and not on SIGTERM, and a shell may carry on after SIGINT.
void ask_to_exit(pid_t process) {
  std::error_code gone;
  const std::filesystem::path program =
      std::filesystem::read_symlink("/proc/" + std::to_string(process) + "/exe", gone);
  kill(process, program.filename().native().starts_with("python") ? SIGINT : SIGTERM);
}

}  // namespace

std::map<pid_t, pid_t> descendants_of(pid_t root) {
  std::multimap<pid_t, pid_t> children;
  const std::unique_ptr<DIR, int (*)(DIR*)> processes(opendir("/proc"), closedir);
  while (const dirent* entry = readdir(processes.get())) {
    const pid_t process = std::atoi(entry->d_name);
    if (process <= 0) continue;
    std::string line;
    std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line, '\0');
    std::istringstream after_name(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    after_name >> state >> parent;
    // A process whose first thread has exited looks dead while its other threads go on.
    constexpr int kFieldsBeforeThreads = 15;
    int64_t threads = 0;
    for (int field = 0; field <= kFieldsBeforeThreads; ++field) after_name >> threads;
    if (state != 'Z' || threads > 1) children.emplace(parent, process);
  }
  std::map<pid_t, pid_t> descendants;
  for (std::vector<pid_t> waiting = {root}; !waiting.empty();) {
    const pid_t parent = waiting.back();
    waiting.pop_back();
    for (auto [child, end] = children.equal_range(parent); child != end; ++child) {
      if (descendants.emplace(child->second, parent).second) waiting.push_back(child->second);
    }
  }
  return descendants;
}

Shutdown::Shutdown(pid_t root, std::set<pid_t> trainers, const std::set<pid_t>& waiting,
                   std::chrono::seconds grace)
    : root_(root), trainers_(std::move(trainers)), deadline_(std::chrono::steady_clock::now() + grace) {
  const std::map<pid_t, pid_t> parents = descendants_of(root_);
  // The block of `detcheck.check()` runs in a process that is not the command's.
  std::erase_if(trainers_, [&](pid_t process) { return !parents.contains(process); });
  for (const pid_t trainer : trainers_) {
    for (pid_t above = parents.at(trainer); above != root_; above = parents.at(above)) {
      if (!trainers_.contains(above)) kill(above, SIGSTOP);
    }
  }
  for (const pid_t trainer : trainers_) {
    if (!waiting.contains(trainer)) kill(trainer, SIGINT);
  }
}

bool Shutdown::advance() {
  if (!has_asked_all_) {
    const std::map<pid_t, pid_t> left = descendants_of(root_);
    has_asked_all_ = std::ranges::none_of(trainers_, [&](pid_t trainer) { return left.contains(trainer); });
    if (has_asked_all_) {
      for (const auto& [process, parent] : left) ask_to_exit(process);
      for (const auto& [process, parent] : left) kill(process, SIGCONT);
    }
  }
  return std::chrono::steady_clock::now() < deadline_;
}

}  // namespace detcheck
