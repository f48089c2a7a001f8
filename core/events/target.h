#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "core/events/event.h"
#include "core/events/schedule.h"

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
};

using Pins = std::set<std::string>;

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
  bool reorder = false;  // Let the run itself take such another order.
  // Offer an inspector for each op that writes NaN or Inf, varies, or differs on the other side, even if
  // that is slow. The events of different streams may then come in any order.
  bool inspect = false;
  std::optional<Side> other_side;    // Replay each op there too, and report whether its bits differ.
  std::optional<uint64_t> entropy;   // Repeats an earlier run's unseeded draws, where the target can.
  std::optional<Schedule> schedule;  // In place of the model's own.
  Perturbation perturbation;
  // A program also probes the models that it does not train, and all its state before each update too: in the
  // phase Init if that has just been made or loaded, and otherwise in Reduce.
  bool probes_all_state = false;
  bool snapshots = false;
  std::shared_ptr<const Snapshot> resume;  // Begin there, and end where the whole run would.
  bool list_launches = false;              // See Outcome::launches.
  // With any file here, the run finds neither these nor any other of the user's that earlier runs made.
  std::set<std::string> hidden_files;

  // A program runs to its end inside Target::start, and calls these meanwhile: as a step begins, and with
  // the events of each step that has ended. The run itself still gives every event.
  std::function<void(int64_t)> on_step;
  std::function<void(const Event&, const Outcome&)> preview;
};

// Experiments on the op that a run reported last. Tensors are dense and in host memory; one of a type
// that detcheck lacks has no storage.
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
  Launches launches;
  int64_t perturbed = 0;  // The results that RunSettings::perturbation has moved.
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
};

// Values in host memory, by name and worker.
using WorkerValues = std::map<std::pair<std::string, int>, Tensor>;

class Target {
 public:
  virtual ~Target() = default;
  // Several runs may be open at once. Throws Error if it cannot start.
  virtual std::unique_ptr<Run> start(const RunSettings& settings) = 0;
  // Whether values can pass between ops unseen, and runs have effects of their own, as in a program.
  virtual bool is_live() const = 0;
  // See RunSettings::hidden_files.
  virtual bool can_hide(const std::string& /*file*/) const { return false; }
  virtual int64_t first_step() const { return 0; }
  // Nothing unless it has asynchronous workers whose turns can be chosen.
  virtual std::optional<Interleaving> interleaving() const { return std::nullopt; }
  // The pin that gives each of them its own copy of a tensor; "" if there is none.
  virtual std::string own_copy_pin(const std::string& /*tensor*/) const { return ""; }
  // Writes a checkpoint of the probed values that a run ended with. A program saves its own.
  virtual void save_state(const WorkerValues& /*values*/, int64_t /*next_step*/,
                          const std::filesystem::path& /*path*/) const {}
  // The change that gives the user what a pin does, as one sentence.
  virtual std::string advice(const std::string& pin) const = 0;
  // Pins that may remove a difference which enters from outside any op, beyond Outcome::unseeded.
  virtual Pins outside_pins() const { return {}; }
  // The dropouts that will do nothing, as far as that is known without a run.
  virtual std::vector<const Site*> idle_ops() const { return {}; }
  // What a pass over this many steps says nothing of, as far as that is known without a run.
  virtual std::vector<std::string> not_covered(int64_t /*steps*/) const { return {}; }
  // Whether a NaN may vanish into an integer, which only per-op probes can see.
  virtual bool casts_floats_to_integers() const { return true; }
  // Saves the target with these pins in `folder`, if it is a file that can be rewritten.
  virtual std::optional<std::filesystem::path> save_fixed(const Pins& /*pins*/,
                                                          const std::filesystem::path& /*folder*/) const {
    return std::nullopt;
  }
};

}  // namespace detcheck
