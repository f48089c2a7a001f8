#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/folders.h"
#include "probes/live/descriptor.h"

namespace detcheck {

using EnvironmentVariables = std::map<std::string, std::string>;

// How a command is to be started.
struct Launch {
  EnvironmentVariables variables;  // Added to detcheck's own.
  bool traps_file_calls = false;
};

// As `posix_spawn` takes words and variables: with null at the end.
std::vector<char*> pointers_to(std::vector<std::string>& texts);

// Of a wait status: why the command failed, or "".
std::string failure_of(int status);

// A command, every process that it starts, and a private folder for talking to them.
//
// A keeper process stands between detcheck and the command, and adopts its orphans. When this object or
// detcheck itself ends, by any signal, the keeper kills them all and removes the folder. A process group
// would not do: torchrun gives each rank a session of its own.
class Child {
 public:
  // `prepare` fills the folder. Throws Error if the command cannot start.
  Child(const std::vector<std::string>& command,
        const std::function<Launch(const std::filesystem::path&)>& prepare);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  const std::filesystem::path& folder() const { return folder_.path(); }
  // All the command's processes descend from it.
  pid_t keeper() const { return keeper_; }
  // See Launch::traps_file_calls.
  Descriptor take_trapped_calls() { return std::move(trapped_calls_); }

  // Its standard output and error; readable when read_output() has work.
  int output() const { return output_.get(); }
  // Empty if there was nothing to read.
  std::string read_output();
  std::string last_output() const;

  // Readable when read_status() has work: as the command exits, and again once its last process has gone.
  int status_socket() const { return is_gone_ ? -1 : keeper_socket_.get(); }
  void read_status();
  // Why the command failed, or "" if it did not; nothing while it runs.
  const std::optional<std::string>& failure() const { return failure_; }
  bool is_gone() const { return is_gone_; }
  void kill();

 private:
  void start(const std::vector<std::string>& command, const Launch& launch);
  void end();

  ScratchFolder folder_;
  pid_t keeper_ = 0;
  Descriptor keeper_socket_;
  Descriptor output_;
  Descriptor trapped_calls_;
  std::string tail_;
  std::optional<std::string> failure_;
  bool is_gone_ = false;
};

}  // namespace detcheck
