#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace detcheck {

// One fix that a run can be started with, such as a reference kernel or a seed. The target makes it and
// applies it; checks only compare pins and pass them on.
struct Pin {
  std::string kind;  // Empty for no pin, which may still have advice that cannot be tried.
  std::string subject;
  std::string advice;  // The change that gives the user the same, as one sentence.

  explicit operator bool() const { return !kind.empty(); }
  std::string id() const { return subject.empty() ? kind : kind + ":" + subject; }
  auto operator<=>(const Pin&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `<=>`.
};

using Pins = std::set<Pin>;

// Whatever its advice.
bool has_pin(const Pins& pins, const Pin& pin);

enum class Phase : uint8_t { Init, Input, Forward, Backward, Reduce, Update };

constexpr std::string_view name_of(Phase phase) {
  constexpr std::array<std::string_view, 6> kNames = {"init",     "input",  "forward",
                                                      "backward", "reduce", "update"};
  return kNames[static_cast<size_t>(phase)];
}

enum class KernelFamily : uint8_t {
  Native,
  Reference,
  Deterministic,  // Only for a program: its framework's own, with the switch on that makes them repeat.
};

// Where an op's results come from, besides its operands.
enum class Origin : uint8_t {
  Computed,
  Constant,    // Written out in the model or the program.
  Data,        // Read from a file, or made outside any op.
  Draw,        // A random generator.
  Allocation,  // Whatever the memory held.
  Received,    // Another process, through a collective.
};

// The place of an op in the user's model or program: all that is the same each time it runs.
struct Site {
  std::string node;    // A backward op has its forward op's node, op and source.
  std::string op;      // As the user knows it.
  std::string kernel;  // What really runs, which may be one part of `op` or of its gradient.
  Phase phase = Phase::Forward;
  Origin origin = Origin::Computed;
  std::string source;              // "file:line"
  std::string unit;                // What the user would mend. NaNs that are born in one unit have one cause.
  std::string identity;            // Names it without a line number, where `node` alone does not.
  std::string module;              // The path of the enclosing module in a live program.
  std::vector<std::string> stack;  // The user's frames, innermost first.
  Pin pin;                         // What RunSettings::pins must hold to make it repeat, if anything can.
  std::string note;                // Where frameworks document that it varies, and the remedy there.
  bool allow_nonfinite = false;
  // What `op` and `kernel` are called in every framework, such as "sqrt", "cast" or "logsoftmax". Checks know
  // no other names. By default they are the framework's own; `intern` drops their case and underscores.
  std::string common_op;
  std::string common_kernel;
  bool is_generated = false;  // A compiler has made its kernel, from `op` and perhaps from others.

  auto operator<=>(const Site&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `<=>`.
};

// The one lasting copy of a site, so that the sites of different runs compare by address.
const Site* intern(Site site);

struct KernelLaunch {
  std::string name;
  std::array<int64_t, 3> grid{};
  std::array<int64_t, 3> block{};
  int64_t stream = 0;
  double microseconds = 0;  // 0 if it was not timed.
  int64_t step = 0;         // The first in which its op launched it.

  bool is_like(const KernelLaunch& other) const {
    return name == other.name && grid == other.grid && block == other.block;
  }
};

}  // namespace detcheck
