#pragma once

#include <cmath>
#include <functional>
#include <string>

#include "core/model/attributes.h"
#include "tests/core/ops/array.h"

// The table that tests every op. A new op needs one row, in the file of its family.
namespace detcheck {

// An operand of a case. Unless it says otherwise, it has the op's type and values that the test draws.
struct Input {
  Shape shape;
  std::optional<DType> dtype;
  std::vector<double> values;  // Repeated to fill the shape.
  bool positive = false;       // Its ordinary values are.
  bool skipped = false;
};

inline Input any(Shape shape, std::optional<DType> dtype = {}) { return {std::move(shape), dtype}; }
inline Input positive(Shape shape) { return {.shape = std::move(shape), .positive = true}; }
// Has the op's type, and so a gradient.
inline Input given(Shape shape, std::vector<double> values) {
  return {std::move(shape), {}, std::move(values)};
}
inline Input skip() { return {.skipped = true}; }
inline Input fixed(DType dtype, Shape shape, std::vector<double> values) {
  return {std::move(shape), dtype, std::move(values)};
}
inline Input indices(Shape shape, std::vector<double> values) {
  return fixed(DType::Int64, std::move(shape), std::move(values));
}
inline Input list(const std::vector<double>& values) { return indices({std::ssize(values)}, values); }

struct Case {
  std::vector<Input> inputs;
  std::string attributes;  // The members of a JSON object.
  bool floats_only = false;
  size_t outputs = 0;  // Of an op that has any number.
};

// What a definition works from. It supplies ONNX's defaults itself.
struct Call {
  DType dtype;
  std::vector<std::optional<Array>> inputs;
  Attributes attributes;
  std::vector<Array> observed;  // The op's own results, for a definition that needs its random draw.

  bool given(size_t i) const { return i < inputs.size() && inputs[i]; }
  const Array& operator[](size_t i) const { return *inputs[i]; }
  template <class T>
  T get(const std::string& name, const T& fallback) const {
    return attributes.contains(name) ? std::get<T>(attributes.at(name)) : fallback;
  }
  int64_t integer(const std::string& name, int64_t fallback) const { return get(name, fallback); }
  std::string text(const std::string& name, const std::string& fallback) const { return get(name, fallback); }
};

using Results = std::vector<Array>;

enum class Accuracy : uint8_t {
  Exact,     // The definition's result rounded once, with the sign of a zero.
  Relative,  // Within a few units of its last place, with the sign of a zero.
  Absolute,  // Within a few units of the last place of the terms that it sums.
};

struct Row {
  std::string op;
  Accuracy accuracy;
  std::function<Results(const Call&)> definition;
  std::vector<Case> cases;
  bool stops_gradient = false;
  size_t results_with_gradient = SIZE_MAX;  // The later ones have none.
};

// Elements enough for a kernel to use several threads.
constexpr int64_t kMany = 16411;

// As IEEE 754's minimum and maximum.
inline double lesser(double a, double b) {
  return std::isnan(a) || a < b || (a == b && std::signbit(a)) ? a : b;
}
inline double greater(double a, double b) { return -lesser(-a, -b); }

std::vector<Row> elementwise_rows();
std::vector<Row> movement_rows();
std::vector<Row> sum_rows();
std::vector<Row> indexing_rows();
std::vector<Row> normalization_rows();
std::vector<Row> window_rows();
std::vector<Row> sampling_rows();
std::vector<Row> ranking_rows();
std::vector<Row> sequence_rows();

}  // namespace detcheck
