#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <set>

namespace detcheck {

// The processes below `root` that have not exited, each with its parent.
std::map<pid_t, pid_t> descendants_of(pid_t root);

// Ends the processes of a command so that their `finally` and `with` blocks run.
//
// Those that train go first. The launchers above them are held still meanwhile: a shell would go on to its
// next command, and torchrun or `subprocess.run` would kill a rank in the middle of its cleaning up.
class Shutdown {
 public:
  // `trainers` are all the processes that train. Those that are `waiting` for detcheck need no signal: the
  // caller tells them to exit.
  Shutdown(pid_t root, std::set<pid_t> trainers, const std::set<pid_t>& waiting, std::chrono::seconds grace);

  // Call it every few milliseconds. False once the time of grace is over.
  bool advance();

 private:
  pid_t root_;
  std::set<pid_t> trainers_;
  bool has_asked_all_ = false;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace detcheck
