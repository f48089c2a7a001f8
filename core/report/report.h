#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/events/event.h"
#include "core/events/schedule.h"
#include "core/events/site.h"
#include "core/report/figures.h"

namespace detcheck {

enum class FindingKind : uint8_t {
  Nondeterministic,
  Nonfinite,
  Mismatch,
  Invalid,
  Replica,
  IdleOp,
  ProbeEffect,
  Crash,
  NearOverflow,
  Underflow,
  FallingScale,
  Stalled,
  Race,
  Resume,
  Spike,
  Transient,
  Other  // Of a report that a later version saved.
};
constexpr auto kFindingKindNames = std::to_array<std::string_view>(
    {"nondeterministic", "nonfinite", "mismatch", "invalid", "replica", "idle_op", "probe_effect", "crash",
     "near_overflow", "underflow", "falling_scale", "stalled", "race", "resume", "spike", "transient",
     "other"});
static_assert(kFindingKindNames.size() == static_cast<size_t>(FindingKind::Other) + 1);

enum class Severity : uint8_t { Error, Warning, Note };
enum class Verdict : uint8_t { Pass, Fail, Inconclusive };

std::string_view name_of(FindingKind kind);
std::string_view name_of(Severity severity);
std::string_view name_of(Verdict verdict);

struct ChainLink {
  Site site;
  int64_t step = 0;
  std::string what;
  std::optional<Shape> element;  // The first that was bad.
  std::string values;            // What was computed there, such as "0 / 0".
};

struct Fix {
  std::string advice;
  bool verified = false;
  std::optional<double> time_ratio;  // A step with all the report's fixes, over one without.
};

// How far each side's result is from the op's in float64: the widest gap, over the largest true value.
struct SideErrors {
  double first = 0;
  double second = 0;
};

// Rows count from 0.
struct InputRow {
  std::string input;
  int64_t step = 0;
  int64_t in_batch = 0;
  int64_t in_data = 0;  // Of all that the batches are taken from.
};

// The size of a reproducer that has been shrunk.
struct Shrunk {
  int64_t steps = 0;
  int64_t nodes = 0;
  int64_t rows = 0;
};

// One worker's read or write of the tensor that they race for.
struct Access {
  enum class Kind : uint8_t { Read, Write };

  Kind kind = Kind::Read;
  int worker = 0;
  int64_t step = 0;
  Site site;
};

// How a tensor differs between two checkpoints, or after a resume.
struct TensorChange {
  enum class Kind : uint8_t {
    Nonfinite,
    Zero,
    Different,
    Missing,
    Extra,
    Reshaped,
    Retyped,
    Initial,
    Swapped
  };

  std::string name;
  Kind kind = Kind::Different;
  std::string detail;
  std::optional<Difference> size;
};

// Where the reference does what a finding's ops should.
struct Counterpart {
  std::string name;
  std::string source;
  std::optional<Listing> listing;
};

struct Finding {
  FindingKind kind = FindingKind::Nondeterministic;
  Severity severity = Severity::Error;
  Site site;  // For a finding about a tensor alone, only its node and phase.
  int64_t step = 0;
  int stream = 0;
  std::string host;    // Of that rank, in a job on several machines or for a transient fault.
  std::string device;  // Of a transient fault.
  std::optional<Evidence> evidence;
  std::vector<std::string> tensors;  // What it reached.
  std::string seen;
  std::optional<Difference> size;
  std::string cause;
  std::vector<ChainLink> chain;
  bool approximate = false;  // The chain was not tested by experiment.
  Fix fix;
  std::string reproducer;
  std::optional<InputRow> row;
  std::optional<Shrunk> shrunk;
  std::shared_ptr<const Snapshot> began_with;  // A step of its run, from which it shows again.
  std::optional<SideErrors> errors;
  std::vector<KernelLaunch> launches;                       // The op's kernels on a GPU.
  std::optional<std::vector<KernelLaunch>> other_launches;  // The second run's, where they differ.
  std::vector<Access> accesses;
  std::optional<Schedule> schedule;  // Of asynchronous workers, if it takes one to show it.
  std::vector<TensorChange> changes;
  std::optional<Graph> graph;
  std::optional<Listing> listing;
  std::optional<Excess> excess;
  std::optional<Counterpart> counterpart;
  std::string saved_id;    // Of one that was read from a report, which lacks what an id is made from.
  std::string other_kind;  // The name of a kind that is Other.
};

// Of what a fault has reached, a finding names only the first tensors.
constexpr size_t kMostTensorsNamed = 32;
// Unless it is there already, or the list is full.
void add_tensor_name(std::vector<std::string>& names, const std::string& name);

inline bool is_error(const Finding& finding) { return finding.severity == Severity::Error; }

// The same for the same fault in every run, and after edits that only move it to another line.
std::string id_of(const Finding& finding);
std::string kind_name_of(const Finding& finding);

struct RunSummary {
  std::string device;
  std::string kernels;  // "native", or else "reference", whoever's kernels they are.
  std::string isa;
  int threads = 0;
  int64_t steps = 0;
  std::vector<double> losses;
  std::optional<uint64_t> fingerprint;  // Of the final parameters and state, or of the results.
  double step_seconds = 0;              // The median.
  std::string gpu;
  int64_t first_step = 0;
  std::string kernel_set;                                 // As --kernels names it. An older report has none.
  std::optional<std::vector<std::string>> uncovered_ops;  // See Outcome::uncovered.
};

// How far apart two runs are after one step.
struct GapPoint {
  int64_t step = 0;
  std::optional<double> loss;
  std::optional<double> parameters;  // The widest gap of any element.
};

struct Divergence {
  int64_t step = 0;  // The first that differs.
  std::vector<std::string> tensors;
  bool provoked = false;  // The second run was made to take another order.
  std::vector<GapPoint> growth;
};

struct Coverage {
  int runs = 0;  // With those made to search and verify.
  int streams = 1;
  bool are_workers = false;  // The streams are those of a model file, and not processes.
  int64_t ops = 0;           // In the run that had most of its ops probed.
  int64_t replays = 0;
  int64_t probes = 0;
  int64_t skipped_steps = 0;
  int schedules = 0;
  std::set<std::string> not_seen;

  std::string_view stream_noun() const { return are_workers ? "worker" : "rank"; }
};

struct EnvironmentDifference {
  std::string name;
  std::string first;
  std::string second;
};

struct Bisection {
  enum class Mode : uint8_t { Shrink, Pin, Vary };

  Mode mode = Mode::Shrink;
  std::string pin;                               // Such as "kernel=reference".
  int64_t candidates = 0;                        // The nodes or settings that were searched.
  std::vector<std::vector<std::string>> others;  // Sets that do it too, none smaller than Report::minimal.
  int trials = 0;
  int unknown_trials = 0;
  int repeats = 1;  // How often a pass had to repeat.
};

// What became of a file that a program under test would have changed.
struct FileNote {
  enum class Fate : uint8_t {
    NotKept,           // It was destroyed, and could not be set aside.
    LeftAside,         // Its old content is at `kept_at`, and was not put back.
    BothKept,          // Another process has written at the path, so the old content is at `kept_at`.
    Edited,            // In place.
    SavedWhileEnding,  // It is new, and has been moved to `kept_at`.
    PutBack,
  };

  std::string path;
  Fate fate = Fate::PutBack;
  std::string kept_at;

  // The gravest first.
  bool operator<(const FileNote& other) const {
    return std::tie(fate, path, kept_at) < std::tie(other.fate, other.path, other.kept_at);
  }
};

struct Report {
  std::string command;
  std::string target;
  std::vector<RunSummary> runs;
  std::vector<Finding> findings;
  std::optional<Divergence> divergence;
  std::vector<EnvironmentDifference> environment;
  Coverage coverage;
  std::vector<FileNote> files;
  std::string fixed_model;
  std::string inconclusive;  // Why no pass can be given.
  std::string last_output;
  std::string failure;  // How a program ended, if not well.
  std::vector<std::string> minimal;
  std::optional<Bisection> bisection;
  std::string rerun_options;  // What `detcheck run` needs besides a model's reproducer, as shell words.
  std::string command_line;   // As shell words.
  std::optional<StepMap> map;
  std::optional<Agreement> agreement;
  std::optional<Course> course;
  Severity fails_on = Severity::Error;  // The least grave finding that fails it.

  bool is_failed_by(const Finding& finding) const { return finding.severity <= fails_on; }
  Verdict verdict() const;
};

// What one command found: a report for each of its targets.
using Reports = std::vector<Report>;

// A failure outweighs a doubt, as it does within one report.
Verdict verdict_of(const Reports& reports);

}  // namespace detcheck
