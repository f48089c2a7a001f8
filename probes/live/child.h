#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/scratch_folder.h"
#include "probes/live/descriptor.h"

namespace detcheck {

// A command, every process that it starts, and a private folder for talking to them.
//
// A keeper process stands between detcheck and the command, and adopts its orphans. When this object or
// detcheck itself ends, by any signal, the keeper kills them all and removes the folder. A process group
// would not do: torchrun gives each rank a session of its own.
class Child {
 public:
  using Variables = std::map<std::string, std::string>;

  // `prepare` fills the folder and returns the variables to add. Throws Error if the command cannot start.
  Child(const std::vector<std::string>& command,
        const std::function<Variables(const std::filesystem::path&)>& prepare);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  const std::filesystem::path& folder() const { return folder_.path(); }

  // Its standard output and error; readable when read_output() has work.
  int output() const { return output_.get(); }
  // False if there was nothing to read.
  bool read_output();
  std::string last_output() const;

  // Readable once every process has ended.
  int ending() const { return keeper_socket_.get(); }
  // Why the command failed, or "". Waits for it to end, and may be called once.
  std::string wait();
  void kill();

 private:
  void start(const std::vector<std::string>& command, const Variables& variables);
  void end();

  ScratchFolder folder_;
  pid_t keeper_ = 0;
  Descriptor keeper_socket_;
  Descriptor output_;
  std::string tail_;
};

}  // namespace detcheck
