#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "core/events/schedule.h"
#include "core/model/attributes.h"
#include "core/model/location.h"
#include "core/tensor/tensor.h"

namespace detcheck {

// Nothing means fresh entropy in each run.
using Seed = std::optional<uint64_t>;

enum class Precision : uint8_t { Float32, Float64, MixedFloat16, MixedBFloat16 };

constexpr std::array<std::string_view, 4> kPrecisionNames = {"float32", "float64", "mixed_float16",
                                                             "mixed_bfloat16"};
constexpr std::array<std::string_view, 6> kOptimizerNames = {"SGD",     "Adam",    "AdamW",
                                                             "RMSprop", "Adagrad", "LAMB"};

struct TensorSpec {
  enum class Source : uint8_t { Values, Fill, Normal, Uniform, Integers, File };

  std::string name;
  int line = 0;
  Source source = Source::Values;
  std::optional<DType> dtype;  // Unknown only for a binary file that keeps its own.
  Shape shape;                 // Of a fill or draw.
  // In `dtype`: all the values, or a fill's one. For a draw its two arguments, as float64 or int64.
  Tensor values;
  Seed seed;  // The draw's own, or else the model's.

  std::filesystem::path file;  // Ready to open, but for "{step}" and "{worker}".
  std::string key;
  std::vector<std::string> columns;
  bool one_column = false;  // Given as `column`: a vector.

  std::optional<int64_t> batch;
  bool per_worker = false;

  bool is_drawn() const {
    return source == Source::Normal || source == Source::Uniform || source == Source::Integers;
  }
};

// A name or a literal. With neither, an optional input is skipped.
struct Operand {
  std::string name;
  // bool, int64 if every number is written as a whole one, or else float64.
  std::optional<Tensor> literal;
};

struct Node {
  std::string name;
  int line = 0;
  std::string op;
  std::vector<Operand> inputs;
  std::vector<std::string> outputs;  // The node's name, unless the file lists them. "" skips one.
  Attributes attributes;
  std::string source;  // As given, or else "file:line" with the model file's own name.
  std::string note;
  std::optional<KernelFamily> kernel;
  std::optional<Precision> precision;
  bool on_host = false;  // "device": "cpu"
  bool allow_nonfinite = false;
  std::string when;
};

// Holds PyTorch's defaults for the type wherever the file is silent.
struct OptimizerSpec {
  enum class Type : uint8_t { Sgd, Adam, AdamW, RmsProp, Adagrad, Lamb };

  Type type = Type::Sgd;
  int line = 0;
  double lr = 1e-3;
  std::string lr_name;  // If set, the tensor that holds the rate.
  std::string when;
  double weight_decay = 0;
  bool maximize = false;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool amsgrad = false;
  double alpha = 0.99;
  bool centered = false;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
};

struct LossScale {
  double initial = 1;
  bool dynamic = false;
  int64_t growth_interval = 2000;
  int line = 0;

  bool is_used() const { return dynamic || initial != 1; }
};

struct Workers {
  int count = 1;
  bool is_async = false;
  std::optional<Schedule> schedule;
  int line = 0;

  bool are_replicas() const { return count > 1 && !is_async; }
};

// What the user's checkpoint leaves out, and how it splits tensors.
struct CheckpointRules {
  std::vector<std::string> exclude;  // Names or globs.
  int64_t shards = 1;
  int line = 0;
};

struct KernelRule {
  std::string pattern;  // A name or glob.
  KernelFamily family = KernelFamily::Reference;
  int line = 0;
};

// A model file whose keys, value types and unique names have been checked. Lowering checks the rest:
// ops, attributes, the names that are read, and types. Any line may be kLineOfSet: print it with location().
struct Model {
  std::filesystem::path path;  // As the user gave it.
  std::string name;
  Seed seed = 0;
  int64_t steps = 10;
  int64_t first_step = 0;
  std::filesystem::path checkpoint;  // Ready to open; empty for none.
  int checkpoint_line = 0;
  CheckpointRules saving;
  Workers workers;
  Precision precision = Precision::Float32;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> parameters;
  std::vector<TensorSpec> state;
  std::vector<Node> forward;
  std::string loss;
  int loss_line = 0;
  LossScale loss_scale;
  std::vector<Node> gradients;
  int64_t accumulate = 1;
  int accumulate_line = 0;
  std::optional<double> clip_norm;
  int clip_norm_line = 0;
  std::optional<OptimizerSpec> optimizer;
  std::vector<Node> update;
  std::vector<KernelRule> kernels;  // In the file's order.
};

}  // namespace detcheck
