#pragma once

#include <optional>

#include "core/base/error.h"
#include "core/model/model.h"

namespace detcheck {

// They wrap round from the last row to the first.
struct UnreadRows {
  int64_t first = 0;
  int64_t count = 0;
  int64_t of = 0;
};

// Gives a declared tensor's value in each step: its values, fill, draw or file, then its batch.
// A file is read once for each source, or in each step if its name has "{step}" or "{worker}". Throws Error,
// with the model file's line and the tensor's name, if the data is missing or damaged.
class TensorSource {
 public:
  // `entropy` stands in for a null seed. `model` and `spec` must outlive the source.
  TensorSource(const Model& model, const TensorSpec& spec, uint64_t entropy);

  // The type of every step's value; reads the first step's file if the model does not say.
  DType dtype();
  // In the first step, before any batch is taken.
  Shape whole_shape();
  // Those of its data that no batch takes in a run of this many steps. Of a file for each step or worker, the
  // first one's.
  UnreadRows unread_rows(int64_t steps);
  Tensor value(int64_t step, Backend& backend, int worker = 0);

  // The key of a draw in this step; 0 for a tensor that is not drawn.
  uint64_t draw_key(int64_t step, int worker = 0) const;

 private:
  Tensor drawn(int64_t step, int worker, Backend& backend) const;
  // All the rows of a tensor that is not drawn, in host memory.
  const Tensor& stored(int64_t step, int worker = 0);
  Tensor read_file(int64_t step, int worker) const;
  [[noreturn]] void fail(const Error& cause) const;

  const Model* model_;
  const TensorSpec* spec_;
  uint64_t entropy_;
  std::optional<DType> dtype_;
  Tensor stored_;
  std::pair<int64_t, int> stored_for_;  // The step and worker.
};

}  // namespace detcheck
