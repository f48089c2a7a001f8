#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/events/event.h"
#include "core/events/forcing.h"
#include "core/events/schedule.h"
#include "core/events/site.h"
#include "core/events/sorts.h"

// What the checks see of a model file, a live program or a saved trace.
namespace detcheck {

enum class ProbeLevel : uint8_t {
  None,       // Losses, the ends of steps, and the last step's probes.
  Gradients,  // Every step's probes.
  Ops,
};

// Where and how ops run. What is left out is the target's own default.
struct Side {
  std::string device;
  std::optional<KernelFamily> kernels;
  std::optional<int> threads;
  std::string isa;
  bool in_float64 = false;  // Only for RunSettings::other_side. Results are rounded to their own types.

  bool must_repeat() const { return kernels && kernels != KernelFamily::Native; }
};

struct Outcome;

// Moves the elements of some ops' results that another order would change.
struct Perturbation {
  // Each element is summed in an order of its own, so the highest of every element is a result that can
  // happen.
  enum class To : uint8_t { FarUp, FarDown, Highest, Lowest, OtherOrder };

  std::set<std::pair<std::string, Phase>> ops;  // By node.
  To to = To::OtherOrder;
  int order = 0;  // Each number gives other orders.
};

struct RunSettings {
  Side side;
  ProbeLevel probes = ProbeLevel::Gradients;
  std::optional<int64_t> steps;  // Stop after this many.
  int64_t ops_from_step = 0;
  Pins pins;
  bool replay = false;   // Run ops again on their own inputs, and report variations.
  bool provoke = false;  // Among the replays, try other orders that the kernel is allowed to take.
  // Offer an inspector for each op that writes NaN or Inf, varies, or differs on the other side, even if
  // that is slow. The events of different streams may then come in any order.
  bool inspect = false;
  std::optional<Side> other_side;   // Replay each op there too, and report whether its bits differ.
  std::optional<uint64_t> entropy;  // Repeats an earlier run's unseeded draws.
  // Also probe the models that are not trained. Without Abilities::sees_all_values, probe all state before
  // each update too: in the phase Init if it has just been made or loaded, and otherwise in Reduce.
  bool probes_all_state = false;

  // In an inspected run of a program, each call of a compiled region is an op whose parts can be compared
  // with their eager form.
  bool offers_eager_forms = false;

  std::optional<Forcing> forcing;  // Only for a program.
  bool watches = false;            // The program is a Job, and gives only its vitals.

  // Each of these takes an ability.
  bool reorder = false;  // Let the run itself take another order that its kernels are allowed to.
  Perturbation perturbation;
  bool snapshots = false;                  // Give StepEnd and Invalid the state that their step began with.
  std::shared_ptr<const Snapshot> resume;  // Begin there, and end where the whole run would.
  bool list_launches = false;              // See Outcome::launches.
  std::optional<Schedule> schedule;        // In place of the model's own; see ModelFile::interleaving.
  // With any file here, the run finds neither these nor any other of the user's that earlier runs made.
  std::set<std::string> hidden_files;

  // A run that goes to its end inside Target::start calls these meanwhile: as a step begins, and with the
  // events of each step that has ended. It still gives every event afterwards.
  std::function<void(int64_t)> on_step;
  std::function<void(const Event&, const Outcome&)> preview;
};

// One result, or gradient, in which compiled code differs from its eager form. All are Frobenius norms.
struct Gap {
  bool is_gradient = false;
  double size = 0;   // Of the result in float64, from which the others are measured.
  double error = 0;  // Of the compiled form.
  double eager_error = 0;
  double noise = 0;  // Of the eager form, when its inputs are moved by some units of rounding.
};

// Experiments on the op or scope that a run reported last. Tensors are dense and in host memory; one of a
// type that detcheck lacks has no storage.
class Inspector {
 public:
  enum class Mode : uint8_t { Same, OtherSide, Float64 };

  virtual ~Inspector() = default;
  // By position in the event's reads, as it was before the op ran.
  virtual Tensor operand(size_t read) = 0;
  virtual Tensor result(size_t write) = 0;
  // The op's results if each substitute with storage stood for the read at its position; the list may be
  // short. It leaves the run as it was. Empty if the op refuses them, or cannot be run again.
  virtual std::vector<Tensor> replay(const std::vector<Tensor>& substitutes, Mode mode) = 0;

  // These four follow from those above. A run in another process answers them itself, so that no tensor
  // travels.
  struct Place {
    bool is_result = false;
    size_t position = 0;
  };
  virtual Sorts sorts(Place place);
  virtual std::optional<double> element(Place place, int64_t at);
  // Of the results of a replay.
  virtual std::vector<Sorts> sorts_after(const Repair& repair);
  virtual std::optional<double> element_in_float64(const Repair& repair, size_t write, int64_t at);

  // The ops of a compiled region, in order.
  virtual std::vector<Site> parts() { return {}; }
  // Compiles those from `begin` up to `end` alone. Nothing if they cannot be compared.
  virtual std::optional<std::vector<Gap>> compare_parts(int /*begin*/, int /*end*/) { return std::nullopt; }
  // Writes a program that runs this op alone on these operands, and returns its path.
  virtual std::optional<std::filesystem::path> write_reproducer(const std::filesystem::path& /*folder*/) {
    return std::nullopt;
  }
};

// The different GPU kernels that each op launched.
struct Launches {
  std::map<const Site*, std::vector<KernelLaunch>> by_site;
  std::string gap;  // Why some may be missing.
};

// A line of the user's program that has to do with an OutsideInput.
struct Line {
  std::string name;
  std::string source;
  std::string what;

  auto operator<=>(const Line&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `<=>`.
};

// Something that reaches a program from outside its ops, such as a seed or a directory's listing.
struct OutsideInput {
  std::vector<Line> lines;  // In the order that they run. They tell it from the others.
  uint64_t value = 0;       // Differs between two runs if it does, where it can be seen.
  Pin pin;                  // Makes it repeat.
  Pin reordering;           // Gives it another order that it may have elsewhere.
  bool is_racy = false;     // Threads make it. Lines before the last say how they are known to race.
};

// A pin that gives a resumed run a generator's state from before this step.
struct GeneratorState {
  int64_t step = 0;
  Pin pin;
};

// The ranks of a distributed job, of which a run may hold only those of one machine.
struct Ranks {
  int count = 1;
  std::set<int> seen;
  std::map<int, std::string> hosts;  // By rank, if the job spans several commands.
  std::string job;                   // Tells one start of the job from another, if anything does.

  bool are_all_seen() const { return seen.empty() || std::ssize(seen) >= count; }
};

// What is known of a run once its events have ended.
struct Outcome {
  std::string device = "cpu";
  std::string kernels = "native";
  std::string isa;
  int threads = 0;
  uint64_t entropy = 0;
  std::map<std::string, std::string> environment;
  std::string failure;      // Why it did not finish: an exit status, or a trace cut short.
  std::string last_output;  // The end of what a program printed.
  // The generators outside any op that it drew from without a seed, as the pins that seed them.
  Pins unseeded;
  std::set<std::string> files_read;  // Those that it read without having written them itself.
  std::set<std::string> files_written;
  // Its threads may train side by side, so that their order is no fault.
  bool has_asynchronous_threads = false;
  std::string unfinished;  // Why it has not done its work, though it may have ended well.
  Pins perhaps_unseeded;   // Generators that may not have been drawn from, or were seeded out of sight.
  std::vector<OutsideInput> inputs;
  std::vector<GeneratorState> generator_states;  // See RunSettings::probes_all_state.
  std::map<std::string, std::string> saved_as;   // The keys of state, by the names of its variables.
  // Only of a program that was put on the reference kernels: the ops that had none.
  std::optional<std::set<std::string>> uncovered;
  std::optional<Forced> forced;  // See RunSettings::forcing.
  Ranks ranks;
  bool is_refused = false;  // It cannot be probed, however often it is run. `failure` says why.
  Launches launches;
  int64_t perturbed = 0;  // The results that RunSettings::perturbation has moved.

  void add_uncovered(const Outcome& part) {
    if (!part.uncovered) return;
    (uncovered ? *uncovered : uncovered.emplace()).insert(part.uncovered->begin(), part.uncovered->end());
  }
};

// Unless it is inspected, a run gives its events step by step, and stream by stream within a step.
// Destroying it stops it.
class Run {
 public:
  virtual ~Run() = default;
  // Valid until the next call; null at the end.
  virtual const Event* next() = 0;
  // Null if the last event cannot be inspected. For a probe, operand 0 is the tensor.
  virtual Inspector* inspector() { return nullptr; }
  virtual Outcome outcome() const = 0;
  // The same events from their start, if they are kept.
  virtual std::unique_ptr<Run> reread() const { return nullptr; }
};

// What a target can do. A check asks this, and never what the target is.
struct Abilities {
  // No value passes between ops unseen, as it does through a program's plain numbers, and each step begins
  // with just what the last one left.
  bool sees_all_values = false;
  bool has_stable_names = false;  // Ops, tensors and steps are called the same in every run.
  bool reruns_freely = false;     // A run has no effects of its own, and is cheap to start.
  bool reorders = false;          // RunSettings::reorder and perturbation.
  bool rewinds = false;           // RunSettings::snapshots and resume.
  bool lists_launches = false;
  bool takes_any_side = false;  // Otherwise it chooses its own device and types, and only replays move.
  bool has_workers = false;     // Its streams are workers, and not processes with threads.
  bool writes_op_reproducers = false;  // Inspector::write_reproducer.
  bool probes_show_every_nan = false;  // None can vanish into an integer, which only per-op probes would see.
};

// Values in host memory, by name and worker.
using WorkerValues = std::map<std::pair<std::string, int>, Tensor>;

// A target that can be read and rewritten without running it.
class ModelFile {
 public:
  virtual ~ModelFile() = default;
  // Nothing unless it has asynchronous workers whose turns can be chosen.
  virtual std::optional<Interleaving> interleaving() const = 0;
  // The pin that gives each of them its own copy of a tensor, if there is one.
  virtual Pin own_copy_pin(const std::string& tensor) const = 0;
  // The dropouts that will do nothing.
  virtual std::vector<const Site*> idle_ops() const = 0;
  // What a pass over this many steps says nothing of.
  virtual std::vector<std::string> not_covered(int64_t steps) const = 0;
  // Writes a checkpoint of the probed values that a run ended with.
  virtual void save_state(const WorkerValues& values, int64_t next_step,
                          const std::filesystem::path& path) const = 0;
  // Saves it with these pins in `folder`.
  virtual std::filesystem::path save_fixed(const Pins& pins, const std::filesystem::path& folder) const = 0;
};

class Target {
 public:
  virtual ~Target() = default;
  // Several runs may be open at once. Throws Error if it cannot start.
  virtual std::unique_ptr<Run> start(const RunSettings& settings) = 0;
  virtual Abilities abilities() const = 0;
  virtual const ModelFile* model_file() const { return nullptr; }
  virtual int64_t first_step() const { return 0; }
  // Pins that may remove a difference which enters from outside any op, beyond Outcome::unseeded.
  virtual Pins outside_pins() const { return {}; }
  // See RunSettings::hidden_files.
  virtual bool can_hide(const std::string& /*file*/) const { return false; }
};

}  // namespace detcheck
