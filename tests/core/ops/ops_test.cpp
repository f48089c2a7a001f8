// Runs every case of every row, in every type, through the real lowering and executor.

#include <algorithm>
#include <set>

#include "tests/core/ops/model_run.h"
#include "tests/core/ops/row.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

enum class Filling : uint8_t { Ordinary, SomeSpecial, AllSpecial };

std::vector<Row> all_rows() {
  std::vector<Row> rows;
  for (const auto family : {elementwise_rows, movement_rows, sum_rows, indexing_rows, normalization_rows,
                            window_rows, sampling_rows, ranking_rows, sequence_rows}) {
    for (Row& row : family()) rows.push_back(std::move(row));
  }
  return rows;
}

double epsilon_of(DType dtype) {
  return std::array{0x1p-23, 0x1p-52, 0x1p-10, 0x1p-7}[static_cast<int>(dtype)];
}
double least_denormal(DType dtype) {
  return std::array{0x1p-149, 0x1p-1074, 0x1p-24, 0x1p-133}[static_cast<int>(dtype)];
}

// Ordinary floats are exact in every type, away from 0 and distinct, so that no op has a kink near them.
class Values {
 public:
  Values() {
    for (int numerator = 16; numerator < 160; ++numerator) sizes_.push_back(numerator / 64.0);
    for (size_t i = sizes_.size(); i > 1; --i) std::swap(sizes_[i - 1], sizes_[random_() % i]);
  }

  Tensor tensor(const Input& input, DType op_type, Filling filling) {
    const DType dtype = input.dtype.value_or(op_type);
    std::vector<double> values(element_count(input.shape));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] =
          input.values.empty() ? ordinary(dtype, input.positive) : input.values[i % input.values.size()];
      if (!is_float(dtype) || !input.values.empty()) continue;
      if (filling == Filling::AllSpecial) values[i] = special(dtype, i);
      if (filling == Filling::SomeSpecial && random_() % 5 == 0) values[i] = special(dtype, random_());
    }
    return Tensor::from_doubles(dtype, input.shape, values);
  }

 private:
  double ordinary(DType dtype, bool positive) {
    const double sign = positive || random_() % 2 == 0 ? 1 : -1;
    if (dtype == DType::Bool) return sign > 0 ? 1 : 0;
    return sign *
           (is_integer(dtype) ? static_cast<double>(1 + random_() % 9) : sizes_[next_++ % sizes_.size()]);
  }

  static double special(DType dtype, size_t number) {
    const double denormal = 4 * least_denormal(dtype);
    return std::array{
        -0.0, 0.0, denormal, -denormal, 1.0, -1.5, -HUGE_VAL, HUGE_VAL, std::nan("")}[number % 9];
  }

  std::mt19937_64 random_{1};
  std::vector<double> sizes_;
  size_t next_ = 0;
};

Array array_of(const Tensor& tensor) {
  const Tensor wide = tensor.converted(DType::Float64);
  return {tensor.shape(), {wide.data<double>(), wide.data<double>() + wide.size()}};
}

double largest_finite(const Array& array) {
  double largest = 1;
  for (const double value : array.values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

// "" if `result` is the expected array in `dtype`, but for `relative` of each element and `absolute`.
std::string mismatch(const Tensor& result, const Array& expected, DType dtype, double relative,
                     double absolute) {
  if (result.dtype() != dtype || result.shape() != expected.shape) {
    return "it is " + std::string(name_of(result.dtype())) + to_string(result.shape());
  }
  const Tensor rounded = Tensor::from_doubles(dtype, expected.shape, expected.values);
  for (int64_t i = 0; i < result.size(); ++i) {
    const double got = result.at(i);
    const double wanted = rounded.at(i);
    const bool wrong_zero = absolute == 0 && wanted == 0 && std::signbit(got) != std::signbit(wanted);
    const double slack = relative > 0 ? relative * std::abs(wanted) + absolute + least_denormal(dtype) : 0;
    const bool close = std::isfinite(wanted) ? std::abs(got - wanted) <= slack : got == wanted;
    if (std::isnan(wanted) ? std::isnan(got) : close && !wrong_zero) continue;
    return std::string("element ") + std::to_string(i) + " is " + doctest::toString(got).c_str() + ", not " +
           doctest::toString(wanted).c_str();
  }
  return "";
}

// One case of a row, in one type and with one kind of values.
class Trial {
 public:
  Trial(const Row& row, const Case& example, DType dtype, Filling filling)
      : row_(row),
        node_{.op = row.op, .attributes = example.attributes, .outputs = example.outputs},
        call_{dtype} {
    for (const Input& input : example.inputs) {
      node_.operands.emplace_back();
      call_.inputs.emplace_back();
      if (input.skipped) continue;
      call_.inputs.back() = array_of(node_.operands.back().emplace(values_.tensor(input, dtype, filling)));
      if (!input.dtype && is_float(dtype)) trained_.push_back(call_.inputs.size() - 1);
    }
    forward_ = node_.forward();
    call_.attributes = forward_->model.forward[0].attributes;
    const Tensors results = same_everywhere(forward_);
    Tensors weights;
    for (std::string name = "y0"; results.contains(name); ++name[1]) {
      const Tensor& result = results.at(name);
      call_.observed.push_back(array_of(result));
      if (!is_float(result.dtype()) || call_.observed.size() > row.results_with_gradient) continue;
      weights[name] = values_.tensor(any(result.shape()), result.dtype(), Filling::Ordinary);
      weights_[call_.observed.size() - 1] = array_of(weights[name]);
    }
    const Results expected = row_.definition(call_);
    REQUIRE(expected.size() == call_.observed.size());
    check_results(results, expected);
    for (const Device& device : natives()) check_results(probes_of(forward_, device), expected);
    training_ = node_.training(weights);
    if (!weights.empty()) gradients_ = same_everywhere(training_);
  }

  void check_gradients() {
    if (weights_.empty()) return;
    std::vector<Tensors> all = {gradients_};
    for (const Device& device : natives()) all.push_back(probes_of(training_, device));
    for (const size_t input : trained_) {
      const std::string name = "grad:x" + std::to_string(input);
      const Array expected = finite_differences(input);
      const double relative = std::max(4 * epsilon_of(call_.dtype), 1e-7);
      INFO(name);
      for (const Tensors& gradients : all) {
        CHECK(mismatch(gradients.at(name), expected, call_.dtype, relative,
                       relative * largest_finite(expected)) == "");
      }
    }
  }

  // The checks' experiments rest on every kernel being replayable, from copies and in float64.
  void check_replays(std::set<std::string>& kernels) const {
    const Device device{cpu_backends().back(), KernelFamily::Reference};
    const std::unique_ptr<Run> run = execute(training_, {.probes = ProbeLevel::Ops, .entropy = 0}, device);
    while (const Event* event = run->next()) {
      const Op* op = event->op();
      if (op == nullptr) continue;
      INFO(op->site->kernel);
      kernels.insert(op->site->kernel);
      Inspector& inspector = *run->inspector();
      std::vector<Tensor> operands(op->reads.size());
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = inspector.operand(i);
      const std::vector<Tensor> again = inspector.replay(operands, Inspector::Mode::Same);
      const std::vector<Tensor> wide = inspector.replay({}, Inspector::Mode::Float64);
      CHECK((again.size() == 1 && same_bits(again[0], inspector.result(0))));
      CHECK((wide.size() == 1 && wide[0].shape() == op->writes[0].shape));
    }
  }

 private:
  static std::vector<Device> natives() {
    return {{cpu_backends().back(), KernelFamily::Native}, {gpu_backend(), KernelFamily::Native}};
  }

  static Tensors same_everywhere(const std::shared_ptr<const LoweredModel>& model) {
    Tensors first;
    std::vector<std::shared_ptr<Backend>> backends = cpu_backends();
    backends.push_back(gpu_backend());
    for (const auto& backend : backends) {
      const Tensors probes = probes_of(model, {backend, KernelFamily::Reference});
      if (first.empty()) first = probes;
      for (const auto& [name, tensor] : probes) {
        if (!same_bits(tensor, first.at(name))) FAIL_CHECK(name, " has other bits with ", name_of(*backend));
      }
    }
    return first;
  }

  void check_results(const Tensors& results, const Results& expected) const {
    for (size_t i = 0; i < expected.size(); ++i) {
      const std::string name = "y" + std::to_string(i);
      const DType dtype = expected[i].dtype.value_or(call_.dtype);
      const double relative = row_.accuracy != Accuracy::Exact && is_float(dtype) ? 3 * epsilon_of(dtype) : 0;
      double absolute = row_.accuracy == Accuracy::Absolute ? relative * largest_finite(expected[i]) : 0;
      // A long chain of additions strays further.
      if (call_[0].values.size() > 1000 || call_.inputs.back()->values.size() > 1000) absolute *= 16;
      INFO(name);
      CHECK(mismatch(results.at(name), expected[i], dtype, relative, absolute) == "");
    }
  }

  double loss() const {
    const Results results = row_.definition(call_);
    double sum = 0;
    for (const auto& [number, weights] : weights_) {
      for (size_t i = 0; i < weights.values.size(); ++i) sum += weights.values[i] * results[number].values[i];
    }
    return sum;
  }

  Array finite_differences(size_t input) {
    constexpr double kStep = 0x1p-18;
    Array slopes = filled(call_[input].shape, 0);
    for (size_t i = 0; i < slopes.values.size() && !row_.stops_gradient; ++i) {
      double& value = call_.inputs[input]->values[i];
      value += kStep;
      const double above = loss();
      value -= 2 * kStep;
      slopes.values[i] = (above - loss()) / (2 * kStep);
      value += kStep;
    }
    return slopes;
  }

  const Row& row_;
  Values values_;
  OneNode node_;
  Call call_;
  std::vector<size_t> trained_;
  std::map<size_t, Array> weights_;
  std::shared_ptr<const LoweredModel> forward_;
  std::shared_ptr<const LoweredModel> training_;
  Tensors gradients_;
};

bool takes(const Row& row, const Case& example, DType dtype) {
  const Types types = example.floats_only ? Types::Floats : find_op(row.op)->types;
  if (types == Types::Floats) return is_float(dtype);
  if (dtype != DType::Bool) return types != Types::Bools;
  return types != Types::Numbers && example.attributes.find("reduction") == std::string::npos;
}

// A large case is there for the threads, and would be slow to differentiate.
bool is_large(const Case& example) {
  return std::ranges::any_of(example.inputs, [](const Input& input) {
    return element_count(input.shape) > 1000 || std::ranges::count(input.values, kMany) > 0;
  });
}

void check_case(const Row& row, const Case& example, DType dtype, std::set<std::string>& kernels) {
  if (is_large(example)) {
    if (dtype == DType::Float32 || !takes(row, example, DType::Float32))
      Trial(row, example, dtype, Filling::Ordinary);
    return;
  }
  Trial ordinary(row, example, dtype, Filling::Ordinary);
  ordinary.check_gradients();
  ordinary.check_replays(kernels);
  if (!is_float(dtype)) return;
  for (const Filling filling : {Filling::SomeSpecial, Filling::AllSpecial}) {
    INFO("special values, filling ", static_cast<int>(filling));
    Trial(row, example, dtype, filling);
  }
}

}  // namespace

TEST_CASE("every op follows its definition, has its gradient, and gives the same bits everywhere") {
  std::set<std::string> with_rows;
  std::set<std::string> kernels;
  for (const Row& row : all_rows()) {
    REQUIRE(find_op(row.op) != nullptr);
    for (size_t number = 0; number < row.cases.size(); ++number) {
      for (const std::string_view type : kDTypeNames) {
        const DType dtype = *dtype_named(type);
        if (!takes(row, row.cases[number], dtype)) continue;
        INFO(row.op, ", case ", number, ", ", std::string(type));
        CHECK_NOTHROW(check_case(row, row.cases[number], dtype, kernels));
        with_rows.insert(row.op);
      }
    }
  }
  kernels.insert({"ReceivedRows", "SumOfWorkers", "TouchedRows"});  // See exchange_test.cpp.
  for (const OpDef& op : all_ops()) {
    const std::string name(op.name);
    CHECK_MESSAGE((op.internal ? kernels : with_rows).contains(name), "no row of the table runs ", name);
  }
}

}  // namespace detcheck
