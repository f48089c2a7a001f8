#pragma once

#include <fstream>

#include "probes/live/process.h"

namespace detcheck {

// The events of one of a process's streams, compressed in a temporary file. They can be read while it grows,
// and after the process has gone.
class Spool {
 public:
  class Reader {
   public:
    explicit Reader(Spool& spool) : spool_(spool) {}
    // Valid until the next call; null if there is none yet.
    Event* next();

   private:
    Spool& spool_;
    size_t frames_read_ = 0;
    std::string frame_;
    std::string_view untaken_;
    Event event_;
  };

  // Throws Error, here and later, if the file cannot be written.
  Spool(const std::filesystem::path& folder, const Process& process);

  // Of the process's last event.
  void write(std::string_view message);

 private:
  struct Frame {
    std::streamoff start = 0;
    size_t size = 0;
  };

  void flush();

  std::fstream file_;
  int process_;
  std::shared_ptr<const std::vector<const Site*>> sites_;
  std::string unwritten_;
  std::vector<Frame> frames_;
};

}  // namespace detcheck
