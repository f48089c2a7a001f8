#pragma once

#include <filesystem>
#include <thread>

#include "probes/live/child.h"
#include "probes/live/files/file_call.h"
#include "probes/live/files/file_guard.h"

namespace detcheck {

// Brings one run's file calls to the guard. It has a thread of its own, since the program waits for each
// reply whatever the check is busy with.
class Interception {
 public:
  explicit Interception(FileGuard& guard) : guard_(guard) {}
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception();

  // Asks for seccomp's trap, or else for the preloaded library, whose socket it makes in `folder`.
  void prepare(const std::filesystem::path& folder, Launch& launch);
  // `trapped_calls` is the trap's descriptor, if there is one.
  void start(Descriptor trapped_calls);

 private:
  void serve();
  int answer(const FileCall* call);

  FileGuard& guard_;
  Descriptor calls_;
  bool is_trap_ = false;
  Descriptor stop_;
  std::thread thread_;
};

struct ResolvedPath {
  std::filesystem::path path;  // Canonical but for its last part. Empty if it can name no file of the user's.
  bool is_out_of_reach = false;  // The process sees another file system there, or cannot be looked into.
  bool is_held_open = false;
};

// The file that another process means by a path.
ResolvedPath resolve_for(int process, const FileCall::Path& path, bool follows_links);

// Whether the process has the file open for writing.
bool is_writing(int process, const std::filesystem::path& path);

}  // namespace detcheck
