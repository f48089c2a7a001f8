#pragma once

#include <filesystem>
#include <map>

#include "core/events/target.h"
#include "core/model/model.h"
#include "core/tensor/checkpoint.h"

// A model's variables in a checkpoint.
namespace detcheck {

// "total" for worker 0's copy, and "worker_2/total" for another's.
std::string saved_name(const std::string& name, int worker);

// Writes the values as the model's `checkpoint` says. Another worker's copy is left out if it equals worker
// 0's.
void save_state(const Model& model, const WorkerValues& values, int64_t next_step,
                const std::filesystem::path& path);

// The checkpoint that a model starts from, if any. Throws Error, with the model's line, wherever it does not
// fit.
class SavedState {
 public:
  explicit SavedState(const Model& model);

  bool exists() const { return !model_->checkpoint.empty(); }
  // Nothing without a checkpoint, or if the model's `checkpoint` leaves the tensor out.
  std::optional<Tensor> take(const std::string& name, int worker, DType dtype, const Shape& shape);
  // Once every variable has been asked for: the checkpoint holds no other, and each exclusion matches one.
  void check_all_used() const;

 private:
  [[noreturn]] void fail(const std::string& cause) const;

  const Model* model_;
  Checkpoint checkpoint_;
  std::map<std::string, Tensor> taken_;
  std::vector<std::string> asked_;
};

}  // namespace detcheck
