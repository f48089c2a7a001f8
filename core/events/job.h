#pragma once

#include <chrono>

#include "core/events/target.h"

// What `watch` sees of a job that runs once: a few figures for each step, and a step done again on request.
namespace detcheck {

enum class Occasion : uint8_t {
  Step,       // An update is about to be made, or has been skipped.
  Logged,     // The program has printed a NaN that no gradient depends on.
  Abandoned,  // It has given up a NaN or Inf loss: by dropping its batch, if Skipped, or else by ending.
  End,
};

enum class Spoilage : uint8_t { Initial, Forward, Update, BetweenSteps };

// A parameter or state that has turned to NaN or Inf, in one of these steps.
struct Spoiled {
  std::string name;
  Part part = Part::Parameter;
  bool has_nan = false;
  Spoilage how = Spoilage::Update;
  int64_t first_step = 0;
  int64_t last_step = 0;
  std::string source;
};

struct Vitals {
  int64_t step = 0;
  int optimizer = 0;
  Occasion occasion = Occasion::Step;
  StepEnd::Update update = StepEnd::Update::Made;  // NotDue for a later trial of a line search.
  bool is_paused = false;                          // It waits for Trainer::resume.
  bool has_bad_weights = false;                    // Since an earlier step.
  int64_t rows = 0;                                // Of its batch, or 0.
  double rate = 0;                                 // The learning rate, or 0.
  double scale = 0;                                // The loss scale, or 0.
  std::optional<double> loss;                      // Summed over its backward passes.
  std::vector<double> norms;                       // Of each parameter's gradient, before any clipping.
  std::vector<std::string> names;                  // Of those, whenever they have changed.
  std::vector<Spoiled> spoiled;
  std::string source;  // Of its first backward pass, if it is paused.
};

enum class Redo : uint8_t {
  AsRun,
  Layers,        // Op by op, for Redone::activations.
  EarlierBatch,  // The same for the forward pass of a sound step's batch, with the present weights.
  Traced,
  TracedWithReplays,
  TracedUpdate,  // That of the first of Vitals::spoiled, on copies of what it left.
};

// A tensor's norm, or a loss, in the job's own step and when that was done again.
struct Measure {
  std::string name;
  std::string source;
  Phase phase = Phase::Forward;
  double before = 0;
  double again = 0;
};

// A module's result, or in the phase Backward its gradient.
struct Activation {
  std::string module;  // "" for an input of the model.
  std::string source;
  Phase phase = Phase::Forward;
  bool is_outermost = false;
  int backward_pass = 0;
  double size = 0;   // The root of its mean square.
  int64_t rows = 1;  // 1 if it has no row for each sample.
  int64_t row = 0;   // The first with a NaN or +Inf, or else the largest,
  double share = 0;  // and that one's share of all the squares.
  int64_t bad_rows = 0;
};

struct Redone {
  std::string obstacle;    // Why it could not be done, as the end of a sentence.
  std::string doubt;       // Why it may have gone otherwise than the job's own step, on sound hardware too.
  bool is_shared = false;  // The job's gradients are averaged over ranks, and these are one rank's.
  int passes = 0;
  std::optional<double> loss;
  double norm = 0;                // Of all its gradients.
  std::vector<Measure> measures;  // In the order that they were computed.
  std::vector<Activation> activations;
  std::optional<Measure> grown;  // The parameter that has grown most since before the latest update.
};

struct Capsule {
  std::filesystem::path file;  // Its script, or else its data; empty if there is neither.
  std::string lack;            // Why it has no script.
};

// A process that trains. All but the first two calls are for one that is paused, and throw Error if it dies.
class Trainer {
 public:
  virtual ~Trainer() = default;
  // Those of one job of ranks have the same Ranks::job, and `seen` has only its own.
  virtual Ranks ranks() const = 0;
  virtual std::string device() const = 0;

  // Sharded weights are gathered by all ranks at once: begin on each, and then end on each.
  virtual void begin_gathering() = 0;
  virtual void end_gathering() = 0;
  virtual Redone redo(Redo how) = 0;
  // An inspected run of one step, without its StepEnd. Outcome::failure has any obstacle.
  virtual std::unique_ptr<Run> trace(Redo how) = 0;
  // `folder` must not exist.
  virtual Capsule write_capsule(const std::filesystem::path& folder, int64_t most_bytes,
                                const std::string& title) = 0;
  virtual void resume(bool stops) = 0;
};

// Destroying it lets the job go on unwatched, and waits for its end.
class Job {
 public:
  struct News {
    Trainer* trainer = nullptr;  // It lasts as long as the job.
    Vitals vitals;
  };

  virtual ~Job() = default;
  // Nothing if none came in that time.
  virtual std::optional<News> next(std::chrono::milliseconds patience) = 0;
  virtual bool is_over() const = 0;
  // So far. Outcome::unfinished says why some of it is not watched, and Ranks::hosts names this machine.
  virtual Outcome outcome() const = 0;
};

}  // namespace detcheck
