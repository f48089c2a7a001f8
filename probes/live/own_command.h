#pragma once

#include <csignal>
#include <thread>

#include "probes/live/child.h"

namespace detcheck {

// A command that runs as if detcheck were not there: with its files, in its process group, and on after its
// death. A signal that is sent to detcheck alone is passed on, and none of them ends detcheck.
class OwnCommand {
 public:
  // `folder` is removed if detcheck dies. Throws Error if the command cannot start.
  OwnCommand(std::vector<std::string> command, const EnvironmentVariables& variables,
             const std::filesystem::path& folder);
  OwnCommand(const OwnCommand&) = delete;
  OwnCommand& operator=(const OwnCommand&) = delete;
  // Waits for it.
  ~OwnCommand();

  // Readable once it has exited.
  int end() const { return end_.get(); }
  // Why it failed, or "" if it did not. It waits for that.
  const std::string& failure();

 private:
  void relay(const sigset_t& signals);
  bool was_sent_to_all(int signal) const;

  pid_t process_ = 0;
  pid_t witness_ = 0;
  Descriptor witness_socket_;
  Descriptor end_;
  Descriptor ends_writer_;
  std::thread relay_;
  std::string failure_;
};

}  // namespace detcheck
