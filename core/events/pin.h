#pragma once

#include <compare>
#include <set>
#include <string>

namespace detcheck {

// One fix that a run can be started with, such as a reference kernel or a seed. The target makes it and
// applies it; checks only compare pins and pass them on.
struct Pin {
  std::string kind;  // Empty for no pin.
  std::string subject;
  std::string advice;  // The change that gives the user the same, as one sentence.

  explicit operator bool() const { return !kind.empty(); }
  std::string id() const { return subject.empty() ? kind : kind + ":" + subject; }
  auto operator<=>(const Pin&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `<=>`.
};

using Pins = std::set<Pin>;

}  // namespace detcheck
