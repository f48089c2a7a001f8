#include "probes/checks/resume/checkpoints.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/math/convert.h"

namespace detcheck {
namespace {

using Change = TensorChange::Kind;

constexpr int64_t kStretch = 1 << 18;

struct Contents {
  int64_t nans = 0;
  int64_t infs = 0;
  int64_t nonzero = 0;

  // A complex element counts once, if either of its parts does.
  void add(const Tensor& stretch) {
    const int64_t parts = stretch.rank() > 1 ? 2 : 1;
    visit_dtype(stretch.dtype(), [&]<class T>(std::type_identity<T>) {
      const std::span values(stretch.data<T>(), stretch.size());
      for (size_t at = 0; at < values.size(); at += parts) {
        const auto real = convert<double>(values[at]);
        const double imaginary = parts > 1 ? convert<double>(values[at + 1]) : 0;
        nans += std::isnan(real) || std::isnan(imaginary) ? 1 : 0;
        infs += std::isinf(real) || std::isinf(imaginary) ? 1 : 0;
        nonzero += real != 0 || imaginary != 0 ? 1 : 0;
      }
    });
  }
  bool is_finite() const { return nans + infs == 0; }
  std::string in_words() const {
    return fmt::format("{} NaN and {} Inf", with_commas(nans), with_commas(infs));
  }
};

Contents contents_of(const StoredTensor& tensor) {
  Contents contents;
  for (ElementReader reader(tensor); tensor.flaw.empty() && reader.remaining() > 0;)
    contents.add(reader.next(kStretch));
  return contents;
}

double gap_of(const Difference& difference) {
  const double gap = std::abs(difference.first - difference.second);
  return std::isnan(gap) ? INFINITY : gap;
}

// Of tensors with the same type and shape. For a type that is read as bytes, it counts those, and for a
// complex one, the parts.
Difference compare(const StoredTensor& first, const StoredTensor& second, std::array<Contents, 2>& contents) {
  ElementReader left(first);
  ElementReader right(second);
  const bool is_complex = first.type && first.type->is_complex;
  Difference whole{.total = left.remaining() * (is_complex ? 2 : 1)};
  if (left.remaining() != right.remaining())
    return {.differing = std::max(left.remaining(), right.remaining()), .total = whole.total};
  int64_t differing = 0;
  for (int64_t start = 0; left.remaining() > 0; start += kStretch) {
    const Tensor a = left.next(kStretch);
    const Tensor b = right.next(kStretch);
    contents[0].add(a);
    contents[1].add(b);
    if (std::memcmp(a.bytes(), b.bytes(), a.byte_size()) == 0) continue;
    Difference part = difference_of(a, b);
    differing += part.differing;
    if (part.differing == 0 || (whole.differing > 0 && gap_of(part) <= gap_of(whole))) continue;
    const Shape within = part.worst;
    part.worst = first.type ? coordinates_of(start + within[0], first.shape) : Shape{start + within[0]};
    if (is_complex) part.worst.push_back(within[1]);
    if (first.type && first.type->float8)
      part.ulps = first.type->float8->ulps_between(part.first, part.second);
    part.total = whole.total;
    // These two describe only the stretch.
    part.histogram.clear();
    part.widest.clear();
    whole = std::move(part);
  }
  whole.differing = differing;
  return whole;
}

// "part_1 is all zero in the second", if that is so.
std::string zero_shard(const StoredTensor& tensor, std::string_view side) {
  for (size_t number = 0; tensor.parts.size() > 1 && number < tensor.parts.size(); ++number) {
    const StoredTensor shard{.type = tensor.type, .parts = {tensor.parts[number]}};
    if (shard.parts[0].bytes > 0 && contents_of(shard).nonzero == 0)
      return fmt::format("part_{} is all zero in the {}", number, side);
  }
  return "";
}

std::string unit_of(const StoredTensor& tensor) {
  if (!tensor.type) return "counted in bytes";
  return tensor.type->is_complex ? "counted in real and imaginary parts" : "";
}

std::string form_of(const StoredTensor& tensor) { return tensor.type_name + " " + to_string(tensor.shape); }

class Comparison {
 public:
  void add_lone(const std::string& name, const StoredTensor& tensor, Change kind) {
    add({name, kind, form_of(tensor)});
    add_nonfinite(name, contents_of(tensor), kind == Change::Missing ? "the first" : "the second");
  }

  void add_pair(const std::string& name, const StoredTensor& first, const StoredTensor& second) {
    if (!first.flaw.empty() || !second.flaw.empty()) {
      return add({name, Change::Reshaped,
                  first.flaw.empty() ? "in the second, " + second.flaw : "in the first, " + first.flaw});
    }
    std::array<Contents, 2> contents;
    std::optional<Difference> size;
    if (first.shape == second.shape && first.type_name == second.type_name) {
      size = compare(first, second, contents);
    } else {
      add({name, first.shape != second.shape ? Change::Reshaped : Change::Retyped,
           form_of(first) + " against " + form_of(second)});
      contents = {contents_of(first), contents_of(second)};
    }
    const bool differs = !size || size->differing > 0;
    if (contents[0].is_finite() != contents[1].is_finite() ||
        (differs && contents[0].nans != contents[1].nans)) {
      add({name, Change::Nonfinite, contents[0].in_words() + " against " + contents[1].in_words(), size});
    } else if (differs && (contents[0].nonzero == 0) != (contents[1].nonzero == 0)) {
      add({name, Change::Zero, contents[0].nonzero == 0 ? "in the first" : "in the second", size});
    } else {
      if (size && differs) {
        std::vector<std::string> details = {zero_shard(first, "first"), zero_shard(second, "second"),
                                            unit_of(first)};
        std::erase(details, "");
        add({name, Change::Different, fmt::format("{}", fmt::join(details, "; ")), size});
      }
      add_nonfinite(name, contents[0], "each");
    }
  }

  std::vector<Finding> findings() const {
    // In the order of TensorChange::Kind.
    constexpr std::array<Wording, 7> kWordings = {{
        {"with NaN or Inf on one side", "one run went wrong before it was saved",
         "trace the NaN with `detcheck run`"},
        {"all zero on one side", "zeros are what a slot or a shard holds if nothing was restored into it",
         "restore after the optimizer is built, so that its slots exist to be filled"},
        {"with other values", "the runs parted before they were saved, or were saved at other steps",
         "find where they part with `detcheck run`, or `detcheck resume`"},
        {"only in the first", "the second leaves them out, or names them otherwise",
         "save them in both, under one name"},
        {"only in the second", "the first leaves them out, or names them otherwise",
         "save them in both, under one name"},
        {"of another shape", "the models' sizes differ, or a shard is missing",
         "check the sizes, and that every shard was written"},
        {"of another type", "one side was cast", "save and load them without a cast"},
    }};
    std::vector<Finding> findings;
    findings.reserve(changes_.size() + 1);
    for (const auto& [kind, changes] : changes_) {
      findings.push_back(finding_of(FindingKind::Mismatch, kWordings[static_cast<size_t>(kind)], changes));
    }
    if (!nonfinite_.empty()) {
      findings.push_back(
          finding_of(FindingKind::Nonfinite,
                     {"with NaN or Inf", "they are masks, or the run went wrong before it was saved",
                      "unless they are masks, trace them with `detcheck run`"},
                     nonfinite_));
      findings.back().severity = has_nan_ ? Severity::Warning : Severity::Note;
    }
    return findings;
  }

 private:
  struct Wording {
    std::string_view what;
    std::string_view cause;
    std::string_view advice;
  };

  static Finding finding_of(FindingKind kind, const Wording& wording,
                            const std::vector<TensorChange>& changes) {
    Finding finding{
        .kind = kind,
        .site = {.node = fmt::format("{} {}", counted(std::ssize(changes), "tensor"), wording.what),
                 .phase = Phase::Init},
        .cause = std::string(wording.cause),
        .fix = {std::string(wording.advice)},
        .changes = changes};
    for (const TensorChange& change : changes) finding.tensors.push_back(change.name);
    finding.site.identity = fmt::format("{} {}", wording.what, fmt::join(finding.tensors, ","));
    return finding;
  }

  void add(TensorChange change) { changes_[change.kind].push_back(std::move(change)); }

  void add_nonfinite(const std::string& name, const Contents& contents, std::string_view where) {
    if (!contents.is_finite())
      nonfinite_.push_back({name, Change::Nonfinite, fmt::format("{} in {}", contents.in_words(), where)});
    has_nan_ = has_nan_ || contents.nans > 0;
  }

  std::map<Change, std::vector<TensorChange>> changes_;
  std::vector<TensorChange> nonfinite_;  // Which is no difference.
  bool has_nan_ = false;
};

}  // namespace

Report diff_checkpoints(const Checkpoint& first, const Checkpoint& second) {
  Comparison comparison;
  Report report;
  std::string current;
  try {
    for (const auto& [name, tensor] : first.tensors) {
      const auto other = second.tensors.find(current = name);
      if (other == second.tensors.end()) {
        comparison.add_lone(name, tensor, Change::Missing);
      } else {
        comparison.add_pair(name, tensor, other->second);
        ++report.coverage.probes;
        if (!tensor.type && tensor.type_name != "text") {
          report.coverage.not_seen.insert(fmt::format(
              "NaN and Inf in tensors of the type `{}`, which are compared as bytes", tensor.type_name));
        }
      }
    }
    for (const auto& [name, tensor] : second.tensors) {
      if (!first.tensors.contains(current = name)) comparison.add_lone(name, tensor, Change::Extra);
    }
  } catch (const Error& error) {
    throw Error(fmt::format("`{}`: {}", current, error.what()));
  }
  report.findings = comparison.findings();
  return report;
}

}  // namespace detcheck
