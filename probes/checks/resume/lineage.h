#pragma once

#include <array>
#include <unordered_map>

#include "probes/checks/resume/history.h"

namespace detcheck {

// Which op wrote what each op read, in the last steps of a stream up to a given one.
class Lineage {
 public:
  struct Call;

  struct Value {
    TensorUse use;
    std::shared_ptr<Call> writer;  // Null if it was not seen.
    std::shared_ptr<Call> maker;   // The last writer that did not just update it.
  };

  struct Call {
    const Site* site = nullptr;
    size_t step = 0;
    uint64_t arguments = 0;
    uint64_t generator = 0;
    uint64_t results = 0;
    std::vector<Value> reads;  // Those of earlier steps have lost their writers.
  };

  // `step` counts the stream's own steps. A run with no ops gives an empty lineage.
  Lineage(std::unique_ptr<Run> run, int stream, size_t step);
  Lineage(const Lineage&) = delete;
  Lineage& operator=(const Lineage&) = delete;
  ~Lineage();

  // Those of that step, in order.
  const std::vector<std::pair<std::string, Value>>& probes() const { return probes_; }
  bool has_just_run(const Site& site) const;
  // Of a parameter or of state; otherwise "".
  std::string name_of(const Value& value) const;

 private:
  void on_op(const Op& op, size_t step);
  Value value_of(const TensorUse& use) const;
  void forget_older_step();

  std::unordered_map<uint64_t, Value> storages_;
  std::unordered_map<uint64_t, std::string> names_;
  std::array<std::vector<std::shared_ptr<Call>>, 2> calls_;  // Of this step, and of the one before.
  std::vector<std::pair<std::string, Value>> probes_;
};

// Where a difference between the uninterrupted run and the resumed one comes from.
struct Root {
  enum class Kind : uint8_t {
    State,     // A parameter or state, which `name` names.
    Carried,   // Another tensor that the uninterrupted run has from an earlier step.
    Batch,     // Data from outside, or another part of the same data.
    Argument,  // A plain number.
    Draw,      // The same op drew from a generator in another state.
    Path,      // Other ops.
  };

  Kind kind = Kind::Path;
  const Site* site = nullptr;
  std::string name;
};

// Follows a probe that differs back through both runs side by side. `restart` is the uninterrupted run's step
// at which the other one began. Nothing if the way is lost, or an op gave other results from the same inputs.
std::optional<Root> root_of(const History::Value& differing, const Lineage& whole, const Lineage& resumed,
                            size_t restart);

}  // namespace detcheck
