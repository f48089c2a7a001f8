// Where an op has no derivative, or its definition is silent.

#include <algorithm>
#include <sstream>

#include "tests/core/ops/model_run.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

constexpr double kInf = HUGE_VAL;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Numbers = std::vector<double>;

Tensor floats(const Numbers& values, const Shape& shape = {}) {
  return Tensor::from_doubles(DType::Float32, shape.empty() ? Shape{std::ssize(values)} : shape, values);
}
Tensor integers(const Shape& values) { return Tensor::from_integers({std::ssize(values)}, values); }
Tensor flag(bool value) { return Tensor::from_doubles(DType::Bool, {}, Numbers{value ? 1.0 : 0.0}); }

Device reference() { return {cpu_backends().back(), KernelFamily::Reference}; }

std::string text_of(const Tensor& tensor) {
  std::ostringstream text;
  for (int64_t i = 0; i < tensor.size(); ++i) text << (i > 0 ? " " : "") << tensor.at(i) + 0.0;
  return text.str();
}

// Of the sum of the first result, with respect to each float operand.
std::string gradients_of(const OneNode& node) {
  const Tensors probes = probes_of(node.training({{"y0", floats({1})}}), reference());
  std::string text;
  for (const auto& [name, tensor] : probes) {
    if (name.starts_with("grad:") && is_float(tensor.dtype()))
      text += (text.empty() ? "" : " | ") + text_of(tensor);
  }
  return text;
}

std::string result_of(const OneNode& node) {
  try {
    return text_of(probes_of(node.forward(), reference()).at("y0"));
  } catch (const InvalidValue& invalid) {
    return std::string("invalid: ") + invalid.what();
  } catch (const Error& error) {
    return std::string("error: ") + error.what();
  }
}

}  // namespace

// The expected values are PyTorch 2.13's.
TEST_CASE("gradients at zeros, infinities and NaN are PyTorch's") {
  const Tensor x = floats({0, -0.0, kInf, -kInf, kNan});
  CHECK(gradients_of({"Abs", "", {x}}) == "0 0 1 -1 0");
  CHECK(gradients_of({"Sign", "", {x}}) == "0 0 0 0 0");
  CHECK(gradients_of({"Sqrt", "", {x}}) == "inf -inf 0 nan nan");
  CHECK(gradients_of({"Reciprocal", "", {x}}) == "-inf -inf 0 0 nan");
  CHECK(gradients_of({"Exp", "", {x}}) == "1 1 inf 0 nan");
  CHECK(gradients_of({"Log", "", {x}}) == "inf -inf 0 0 nan");
  CHECK(gradients_of({"Tanh", "", {x}}) == "1 1 0 0 nan");
  CHECK(gradients_of({"Sigmoid", "", {x}}) == "0.25 0.25 0 0 nan");
  CHECK(gradients_of({"Relu", "", {x}}) == "0 0 1 0 1");
  CHECK(gradients_of({"Erf", "", {x}}) == "1.12838 1.12838 0 0 nan");
  CHECK(gradients_of({"Gelu", "", {x}}) == "0.5 0.5 nan nan nan");
  CHECK(gradients_of({"Gelu", R"("approximate": "tanh")", {x}}) == "0.5 0.5 nan nan nan");
  CHECK(gradients_of({"Softplus", "", {x}}) == "0.5 0.5 1 0 nan");
  CHECK(gradients_of({"Div", "", {floats({0, 1, 1, kInf}), floats({0, 0, kInf, 2})}}) ==
        "inf inf 0 0.5 | nan -inf 0 -inf");
  CHECK(gradients_of(
            {"Pow", "", {floats({0, 0, 0, 0, 0, -2, kInf, 2}), floats({0, 0.5, 1, 2, -1, 3, 0, kInf})}}) ==
        "0 inf 1 0 -inf 12 0 inf | 0 0 0 0 -inf nan inf inf");
  CHECK(gradients_of({"ReduceL2", "", {floats({0, 0, kInf, 1, 3, 0, kNan, 1}, {4, 2}), integers({1})}}) ==
        "0 0 nan 0 1 0 nan nan");
  CHECK(gradients_of({"LogSoftmax", "", {floats({-kInf, 0, -kInf, -kInf, kInf, 0}, {3, 2})}}) ==
        "1 -1 nan nan nan nan");
  const std::string ignoring = R"("ignore_index": -1)";
  CHECK(gradients_of({"SoftmaxCrossEntropyLoss",
                      ignoring,
                      {floats({-kInf, 0, kNan, 1, 0, 0}, {3, 2}), integers({1, -1, 0})}}) ==
        "0 0 nan nan -0.25 0.25");
  CHECK(gradients_of({"SoftmaxCrossEntropyLoss", ignoring, {floats({1, 0}, {1, 2}), integers({-1})}}) ==
        "0 0");
}

TEST_CASE("gradients at ties are PyTorch's") {
  for (const char* op : {"Min", "Max"}) {
    CHECK(gradients_of({op, "", {floats({1, kNan, 1, kInf}), floats({1, 1, kNan, kInf})}}) ==
          "0.5 1 1 0.5 | 0.5 1 1 0.5");
  }
  CHECK(gradients_of({"Clip",
                      "",
                      {floats({1, 2, kNan, 0, 0, 3, 1, 1}), floats({1, 1, 1, 1, 3, 1, 1, kNan}),
                       floats({2, 2, 2, 1, 2, 1, 1, 2})}}) ==
        "1 1 0 0 0 0 1 0 | 0 0 0 0 0 0 0 0 | 0 0 0 0 1 1 0 0");
  CHECK(gradients_of(
            {"ReduceMax", "", {floats({1, 1, 0, kNan, 1, 2, -kInf, -kInf, -kInf}, {3, 3}), integers({1})}}) ==
        "0.5 0.5 0 nan nan nan 0.333333 0.333333 0.333333");

  const std::vector<std::optional<Tensor>> repeats = {floats({2, 3, 0, 5}), integers({0, 0, 1, 1, 2}),
                                                      floats({0, 2, 0, 0, 4})};
  CHECK(gradients_of({"ScatterElements", R"("reduction": "mul")", repeats}) == "0 0 4 1 | 4 0 0 0 0");
  CHECK(gradients_of({"ScatterElements", R"("reduction": "max")", repeats}) == "0.5 1 0 1 | 0 0.5 0 0 1");
  CHECK(gradients_of({"ScatterElements", "", {floats({2, 3}), integers({0, 0}), floats({4, 5})}}) ==
        "0 1 | 1 1");
}

TEST_CASE("dropout keeps its share, and its mask follows the seed") {
  const std::vector<std::optional<Tensor>> operands = {floats(Numbers(10000, 1)), floats({0.25}), flag(true)};
  const auto mask_with = [&](const std::string& attributes) {
    return probes_of(OneNode{"Dropout", attributes, operands}.forward(), reference()).at("y1");
  };
  const Tensor mask = mask_with("");
  CHECK(std::abs(std::count(mask.data<bool>(), mask.data<bool>() + mask.size(), true) - 7500) < 170);
  CHECK_FALSE(same_bits(mask, mask_with(R"("seed": 1)")));
}

TEST_CASE("an integer Gemm is scaled and summed before it is truncated") {
  const Tensor one = integers({1}).reshaped({1, 1});
  CHECK(result_of({"Gemm", R"("alpha": 0.5, "beta": 1.5)", {one, one, one}}) == "2");
  CHECK(result_of({"Gemm", R"("beta": -0.5)", {one, one, one}}) == "0");
}

TEST_CASE("an impossible index or size is a finding") {
  const Tensor x = floats({1, 2, 3});
  const Tensor none = floats({});
  for (const OneNode& node : std::vector<OneNode>{
           {"Gather", "", {x, integers({3})}},
           {"Gather", "", {x, integers({-4})}},
           {"Gather", "", {x, integers({INT64_MIN})}},
           {"Gather", "", {none, integers({0})}},
           {"ScatterND", "", {x, integers({3}).reshaped({1, 1}), floats({1})}},
           {"ScatterElements", "", {x, integers({-4}), floats({1})}},
           {"SegmentSum", "", {x, integers({1, 0, 1})}},
           {"SegmentSum", "", {x, integers({-1, 0, 1})}},
           {"SegmentSum", "", {x, integers({0, 0, INT64_MAX})}},
           {"SegmentSum", "", {floats(Numbers(999), {1, 999}), integers({int64_t{1} << 39})}},
           {"UnsortedSegmentSum", "", {x, integers({0, 2, 1}), integers({2})}},
           {"UnsortedSegmentSum", "", {x, integers({0, 0, 0}), integers({-1})}},
           {"SoftmaxCrossEntropyLoss", "", {x.reshaped({1, 3}), integers({3})}},
           {"SoftmaxCrossEntropyLoss", "", {x.reshaped({1, 3}), integers({-1})}},
           {"Div", "", {integers({1}), integers({0})}},
           {"ReduceMean", "", {integers({})}},
           {"Reshape", "", {x, integers({2, -1})}},
           {"Expand", "", {x, integers({-1, 3})}},
           {"Expand", "", {x, integers({INT64_MAX, 3})}},
           {"Expand", "", {x, integers({int64_t{1} << 50, 3})}},
           {"Slice", "", {x, integers({0}), integers({1}), integers({0}), integers({0})}},
       }) {
    const std::string result = result_of(node);
    CHECK_MESSAGE(result.starts_with("invalid: "), node.op, " gave ", result);
  }
}

TEST_CASE("a result that this machine cannot hold is an error that names its node") {
  const std::string result = result_of({"Expand", "", {integers({1}), integers({int64_t{1} << 40})}});
  CHECK(result.starts_with("error: model.json:1: node `node` (Expand)"));
  CHECK(result.find("does not fit in memory") != std::string::npos);
}

TEST_CASE("shapes that do not fit are an error that shows both") {
  const Tensor wide = floats(Numbers(6, 1), {2, 3});
  const Tensor tall = floats(Numbers(8, 1), {4, 2});
  for (const OneNode& node : std::vector<OneNode>{
           {"Add", "", {wide, tall}},
           {"Clip", "", {wide, tall}},
           {"MatMul", "", {wide, tall}},
           {"Gemm", "", {wide, tall}},
           {"Concat", R"("axis": 0)", {wide, tall}},
           {"Assign", "", {wide, tall}},
           {"LayerNormalization", "", {wide, tall}},
           {"ScatterElements", "", {wide, integers({0}), tall}},
           {"ScatterND", "", {wide, integers({0}), tall}},
           {"SoftmaxCrossEntropyLoss", "", {wide, tall.converted(DType::Int64)}},
           {"UnsortedSegmentSum", "", {wide, tall.converted(DType::Int64), integers({2})}},
       }) {
    const std::string result = result_of(node);
    CHECK(result.starts_with("error: model.json:1: node `node` (" + node.op));
    CHECK_MESSAGE(result.find("[2,3]") != std::string::npos, result);
    CHECK_MESSAGE(result.find("[4,2]") != std::string::npos, result);
  }
}

}  // namespace detcheck
