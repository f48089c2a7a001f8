// The lowered optimizers against the formulas of torch.optim.

#include "tests/core/ops/model_run.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

constexpr int kSteps = 7;

// Follows one weight whose loss is w^3 / 3, so that its gradient is w^2.
class Formula {
 public:
  Formula(OptimizerSpec optimizer, double weight) : o_(std::move(optimizer)), weight_(weight) {}

  double weight() const { return weight_; }

  void update(double rate) {
    ++count_;
    double gradient = (o_.maximize ? -1 : 1) * weight_ * weight_;
    if (o_.type == OptimizerSpec::Type::AdamW) {
      weight_ -= rate * o_.weight_decay * weight_;
    } else {
      gradient += o_.weight_decay * weight_;
    }
    weight_ -= rate * (o_.type == OptimizerSpec::Type::Sgd ? sgd(gradient) : adam(gradient));
  }

 private:
  double sgd(double gradient) {
    if (o_.momentum == 0) return gradient;
    mean_ = count_ == 1 ? gradient : o_.momentum * mean_ + (1 - o_.dampening) * gradient;
    return o_.nesterov ? gradient + o_.momentum * mean_ : mean_;
  }

  double adam(double gradient) {
    mean_ = o_.beta1 * mean_ + (1 - o_.beta1) * gradient;
    square_ = o_.beta2 * square_ + (1 - o_.beta2) * gradient * gradient;
    peak_ = o_.amsgrad ? std::max(peak_, square_) : square_;
    return mean_ / (1 - std::pow(o_.beta1, count_)) /
           (std::sqrt(peak_ / (1 - std::pow(o_.beta2, count_))) + o_.eps);
  }

  OptimizerSpec o_;
  double weight_;
  int count_ = 0;
  double mean_ = 0;
  double square_ = 0;
  double peak_ = 0;
};

// `rate` is 1 / (8 + step), and `late` is true from step 2 on.
std::string model_text(const std::string& optimizer) {
  return R"({"steps": )" + std::to_string(kSteps) + R"(, "parameters": {"w": 0, "unused": 1}, "forward": [
    {"name": "time", "op": "Cast", "inputs": ["step"], "attributes": {"to": "float64"}},
    {"name": "later", "op": "Add", "inputs": ["time", 8]},
    {"name": "rate", "op": "Reciprocal", "inputs": ["later"]},
    {"name": "late", "op": "Greater", "inputs": ["step", 1]},
    {"name": "cubes", "op": "Pow", "inputs": ["w", 3]},
    {"name": "loss", "op": "ReduceMean", "inputs": ["cubes"]}
  ], "loss": "loss", "optimizer": {)" +
         optimizer + "}}";
}

void check_optimizer(const std::string& arguments, DType dtype, double tolerance) {
  const Tensor start = Tensor::from_doubles(dtype, {3}, std::vector{1.5, -0.25, 0.75});
  const auto lowered = lowered_with(model_text(arguments), {{"w", start}});
  const OptimizerSpec& optimizer = *lowered->model.optimizer;
  const Tensors probes = probes_of(lowered, {cpu_backends().back(), KernelFamily::Reference});
  const int first = optimizer.when.empty() ? 0 : 2;
  for (int64_t i = 0; i < start.size(); ++i) {
    Formula formula(optimizer, start.at(i));
    for (int step = first; step < kSteps; ++step) {
      formula.update(optimizer.lr_name.empty() ? optimizer.lr : 1.0 / (8 + step));
    }
    CHECK(probes.at("w").at(i) == doctest::Approx(formula.weight()).epsilon(tolerance));
  }
  CHECK(probes.at("optimizer.step").at(0) == kSteps - first);
  CHECK(probes.at("unused").at(0) == 1);
}

}  // namespace

TEST_CASE("each optimizer follows its formula") {
  for (const std::string arguments : {
           R"("type": "SGD", "lr": 0.1)",
           R"("type": "SGD", "lr": 0.01, "weight_decay": 0.5, "maximize": true)",
           R"("type": "SGD", "lr": 0.01, "momentum": 0.9, "nesterov": true)",
           R"("type": "SGD", "lr": "rate", "momentum": 0.5, "dampening": 0.25, "when": "late")",
           R"("type": "Adam")",
           R"("type": "Adam", "lr": 0.2, "betas": [0.7, 0.5], "eps": 0.01, "amsgrad": true)",
           R"("type": "Adam", "lr": "rate", "weight_decay": 0.5, "maximize": true, "when": "late")",
           R"("type": "Adam", "lr": 0.1, "betas": [0, 0])",
           R"("type": "AdamW", "lr": 0.1)",
           R"("type": "AdamW", "lr": "rate", "weight_decay": 0.5, "amsgrad": true)",
       }) {
    INFO(arguments);
    check_optimizer(arguments, DType::Float64, 1e-13);
    check_optimizer(arguments, DType::Float32, 1e-6);
  }
}

}  // namespace detcheck
