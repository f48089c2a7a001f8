#include <fmt/format.h>

#include "core/model/readers.h"

namespace detcheck {
namespace {

// What the first item at each depth promises of all the others.
Shape leading_shape(const JsonTree& json) {
  Shape shape;
  for (const auto* items = json.as<JsonTree::Array>(); items != nullptr;) {
    shape.push_back(std::ssize(*items));
    items = items->empty() ? nullptr : items->front().as<JsonTree::Array>();
  }
  return shape;
}

std::string describe_row(std::optional<int64_t> length) {
  return length ? fmt::format("an array of {}", *length) : "a single value";
}

template <class Visitor>
void for_each_element(const Field& field, std::span<const int64_t> shape, const Visitor& visitor) {
  const auto* items = field.json().as<JsonTree::Array>();
  const auto length = items != nullptr ? std::optional<int64_t>(std::ssize(*items)) : std::nullopt;
  const auto expected = shape.empty() ? std::nullopt : std::optional(shape.front());
  if (length != expected) {
    field.fail(fmt::format("the array is ragged: {} stands beside {}", describe_row(length),
                           describe_row(expected)));
  }
  if (items == nullptr) {
    visitor(field);
    return;
  }
  for (const JsonTree& item : *items) for_each_element(field.item(item), shape.subspan(1), visitor);
}

Number number_of(const Field& element) {
  if (element.is<bool>()) return int64_t{element.boolean() ? 1 : 0};
  const std::optional<Number> number = element.as_number();
  if (!number) element.fail_expecting(R"(a number, "nan", "inf", "-inf", true or false)");
  return *number;
}

}  // namespace

Tensor read_values(const Field& field, DType dtype) {
  const Shape shape = leading_shape(field.json());
  // A ragged array can promise far more elements than it has, so it is refused before allocating.
  for_each_element(field, shape, number_of);
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  int64_t position = 0;
  for_each_element(field, shape, [&](const Field& element) {
    const Number number = number_of(element);
    if (!try_store(number, tensor, position++)) element.fail(describe_misfit(number, dtype));
  });
  return tensor;
}

Tensor read_literal(const Field& field) {
  bool any_bool = false;
  bool any_number = false;
  bool all_whole = true;
  for_each_element(field, leading_shape(field.json()), [&](const Field& element) {
    (element.is<bool>() ? any_bool : any_number) = true;
    all_whole = all_whole && element.is<int64_t>();
  });
  if (any_bool && any_number) field.fail("a literal mixes bools with numbers");
  if (any_bool) return read_values(field, DType::Bool);
  return read_values(field, all_whole ? DType::Int64 : DType::Float64);
}

}  // namespace detcheck
