#include "core/events/sorts.h"

#include <array>
#include <cmath>
#include <cstring>

#include "core/events/target.h"

namespace detcheck {
namespace {

Sorts sorts_of(const Tensor& tensor) {
  Sorts sorts(tensor.has_storage() && is_float(tensor.dtype()) ? tensor.size() : 0);
  for (size_t i = 0; i < sorts.size(); ++i) {
    const double value = tensor.at(static_cast<int64_t>(i));
    if (!std::isfinite(value)) sorts[i] = std::isnan(value) ? Sort::Nan : Sort::Inf;
  }
  return sorts;
}

Tensor tensor_at(Inspector& inspector, Inspector::Place place) {
  return place.is_result ? inspector.result(place.position) : inspector.operand(place.position);
}

std::vector<Tensor> substitutes_for(Inspector& inspector, const Repair& repair) {
  std::vector<Tensor> substitutes(repair.replaced.size());
  for (size_t i = 0; i < substitutes.size(); ++i) {
    if (repair.replaced[i].empty()) continue;
    const Tensor operand = inspector.operand(i);
    const Tensor filler = Tensor::from_doubles(operand.dtype(), {}, std::array{repair.stand_in});
    substitutes[i] = Tensor::uninitialized(operand.dtype(), operand.shape());
    std::memcpy(substitutes[i].bytes(), operand.bytes(), operand.byte_size());
    for (int64_t element = 0; element < operand.size(); ++element) {
      if (repair.replaced[i][element] == Sort::Finite) continue;
      std::memcpy(substitutes[i].bytes() + element * filler.byte_size(), filler.bytes(), filler.byte_size());
    }
  }
  return substitutes;
}

}  // namespace

Sorts Inspector::sorts(Place place) { return sorts_of(tensor_at(*this, place)); }

std::optional<double> Inspector::element(Place place, int64_t at) {
  const Tensor tensor = tensor_at(*this, place);
  return tensor.has_storage() ? std::optional(tensor.at(at)) : std::nullopt;
}

std::vector<Sorts> Inspector::sorts_after(const Repair& repair) {
  std::vector<Sorts> sorts;
  for (const Tensor& result : replay(substitutes_for(*this, repair), Mode::Same))
    sorts.push_back(sorts_of(result));
  return sorts;
}

std::optional<double> Inspector::element_in_float64(const Repair& repair, size_t write, int64_t at) {
  const std::vector<Tensor> results = replay(substitutes_for(*this, repair), Mode::Float64);
  return write < results.size() && results[write].has_storage() ? std::optional(results[write].at(at))
                                                                : std::nullopt;
}

}  // namespace detcheck
