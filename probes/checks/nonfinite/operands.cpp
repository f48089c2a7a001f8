#include "probes/checks/nonfinite/operands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace detcheck {
namespace {

std::string in_words(double value) {
  if (std::isinf(value)) return value > 0 ? "Inf" : "-Inf";
  return std::isnan(value) ? "NaN" : fmt::format("{:.6g}", value);
}

// The element of an operand that an elementwise op reads for this element of its result.
std::optional<double> operand_at(const Op& op, Inspector& inspector, size_t read, const Shape& shape,
                                 const Shape& element) {
  if (read >= op.reads.size() || broadcast(op.reads[read].shape, shape) != shape) return std::nullopt;
  const Tensor operand = inspector.operand(read);
  if (!operand.has_storage()) return std::nullopt;
  const Shape strides = broadcast_strides(operand.shape(), shape);
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position += element[axis] * strides[axis];
  return operand.at(position);
}

}  // namespace

void describe_element(const Op& op, Inspector& inspector, const std::vector<Tensor>& substitutes,
                      size_t write, int64_t at, Link& link) {
  static const std::map<std::string, char> symbols = {
      {"add", '+'}, {"sub", '-'}, {"mul", '*'}, {"div", '/'}, {"pow", '^'}};
  constexpr std::array kFunctions = {"sqrt",  "rsqrt", "reciprocal", "exp",  "expm1", "log",
                                     "log1p", "log2",  "log10",      "acos", "asin",  "atanh"};
  const TensorUse& result = op.writes[write];
  link.element = coordinates_of(at, result.shape);
  if (link.kind != Link::Kind::Born && link.kind != Link::Kind::InfToNan) return;

  const auto operand = [&](size_t read) {
    return operand_at(op, inspector, read, result.shape, *link.element);
  };
  const std::string& name = op.site->common_kernel;
  std::optional<double> wide;
  if (const auto symbol = symbols.find(name); symbol != symbols.end()) {
    const std::optional<double> left = operand(0);
    const std::optional<double> right = operand(1);
    if (left && right)
      link.values = fmt::format("{} {} {}", in_words(*left), symbol->second, in_words(*right));
  } else if (std::ranges::count(kFunctions, name) > 0) {
    if (const std::optional<double> x = operand(0)) link.values = fmt::format("{}({})", name, in_words(*x));
  } else if (name == "cast") {
    wide = operand(0);
  }
  if ((link.nan && op.site->phase < Phase::Backward) || !result.dtype) return;

  if (!wide) {
    const std::vector<Tensor> results = inspector.replay(substitutes, Inspector::Mode::Float64);
    if (write < results.size() && results[write].has_storage()) wide = results[write].at(at);
  }
  if (wide) link.is_overflow = std::isfinite(*wide);
  if (link.nan || !wide || !std::isfinite(*wide)) return;
  link.overflowed = result.dtype;
  // A sum may overflow on the way to a result that would fit.
  const bool fits = std::isfinite(Tensor::from_doubles(*result.dtype, {}, std::array{*wide}).at(0));
  link.values += fmt::format("{}{} {} {}", link.values.empty() ? "" : " = ", in_words(*wide),
                             fits ? "has terms that do not fit" : "does not fit", name_of(*result.dtype));
}

}  // namespace detcheck
