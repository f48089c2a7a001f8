#include "probes/live/process_tree.h"

#include <dirent.h>

#include <fstream>
#include <memory>
#include <sstream>
#include <vector>

namespace detcheck {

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

}  // namespace detcheck
