#pragma once

#include <map>
#include <set>
#include <vector>

#include "probes/live/descriptor.h"
#include "probes/live/files/identity.h"

namespace detcheck {

// Notices which of the files that earlier runs left are read before they are written again. The probe sees
// only what Python opens; this sees native libraries too.
class LeftoverReads {
 public:
  struct Files {
    std::set<std::string> read;
    std::set<std::string> written;
  };

  explicit LeftoverReads(const std::vector<std::filesystem::path>& left);

  // `left` holds the files that are left once this run has ended too.
  Files finish(const std::vector<std::filesystem::path>& left) const;

 private:
  Descriptor events_;
  std::map<int, std::filesystem::path> watched_;
  std::map<std::filesystem::path, FileIdentity> before_;
};

}  // namespace detcheck
