#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/events/site.h"

// The runs that compare two programs; docs/compare.md has the method. A key names one tensor that was kept of
// the reference.
namespace detcheck {

// Elements are moved by `epsilon` of their size and by `quantum`, up or down at random.
struct Noise {
  std::string key;
  double epsilon = 0;
  double quantum = 0;
};

struct Forcing {
  enum class Role : uint8_t {
    Recorded,   // The reference, which keeps its tensors in `folder`.
    Candidate,  // It goes on with those wherever it pairs.
    Perturbed,  // The reference again, which goes on with those in `noises`.
  };

  Role role = Role::Recorded;
  std::string folder;
  int64_t most_bytes = 0;
  std::map<std::string, std::string> names;  // The reference's, by the candidate's, for modules.
  std::set<std::string> released;            // Keys that are not to pair.
  std::vector<Noise> noises;
  double noise_inside = 0;  // For the result of every op.
};

// What two programs are compared in, in the order of a step.
enum class Meeting : uint8_t {
  Weight,
  Data,
  Value,
  Loss,
  FirstGradient,  // It comes from the loss, by no other that was forced.
  Gradient,
  RawGradient,    // Of a weight, after the last backward pass.
  GivenGradient,  // As the optimizer gets it.
  Update,
};

enum class Explanation : uint8_t { Factor, Offset, Shift, Transposition, Positions };

// A simple explanation of a deviation.
struct Fit {
  Explanation kind = Explanation::Factor;
  double residual = 0;          // The error that it leaves.
  double amount = 0;            // The factor, the offset, the shift, or the number of positions.
  std::vector<int64_t> places;  // The axes; or an axis with its first and last position.
};

// How far one tensor is from the reference's, given the same inputs. Errors and sizes are Frobenius norms.
struct Deviation {
  Meeting meeting = Meeting::Value;
  std::string name;               // The same in each step.
  std::vector<std::string> keys;  // Several if it joins the reference's parts.
  int64_t step = 0;
  int64_t elements = 0;
  double error = 0;
  double size = 0;
  double epsilon = 0;                // The unit of rounding of the narrowest type in either side's stretch.
  double quantum = 0;                // What float16 may lose of any number, if it is used there.
  bool is_narrower = false;          // That type is the candidate's alone.
  int64_t narrow_terms = 0;          // Of the longest sum that a library's kernel keeps in that type.
  double factor = 1;                 // A gradient was divided by this first.
  std::vector<std::string> sources;  // The keys at which the stretch begins.
  int rank = 0;

  // Only if it may be a fault. The site is the likeliest op's, with the module that holds the stretch.
  std::optional<Site> site;
  std::vector<Site> ops;
  std::string reference_source;
  std::string reference_name;
  std::vector<int64_t> shape;
  std::vector<int64_t> worst;
  std::vector<Fit> fits;
};

// What a forced run has found. All but the deviations is of the reference's first step.
struct Forced {
  std::vector<Deviation> deviations;
  int64_t values = 0;  // At its modules' boundaries.
  int64_t paired_values = 0;
  double paired_weights = 0;   // The share of their elements.
  bool is_end_paired = false;  // The result of its last module call.
  std::vector<std::string> unpaired_weights;
  std::vector<std::string> unused_names;   // Of Forcing::names.
  std::vector<std::string> unpaired_data;  // The modules whose data were never a part of the reference's.
};

}  // namespace detcheck
