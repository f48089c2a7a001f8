#pragma once

#include <optional>
#include <vector>

#include "core/tensor/tensor.h"

namespace detcheck {

// What the plain definitions of ops compute with.
struct Array {
  Shape shape;
  std::vector<double> values;
  std::optional<DType> dtype;  // Of a result that does not have the op's own type.

  int64_t rank() const { return std::ssize(shape); }
  int64_t axis(int64_t given) const { return given < 0 ? given + rank() : given; }
  Shape integers() const { return {values.begin(), values.end()}; }

  // Broadcasts: extra leading coordinates, and those of axes of size 1, are ignored.
  size_t position(const Shape& at) const {
    size_t flat = 0;
    for (size_t i = 0; i < shape.size(); ++i) {
      flat = flat * shape[i] + (shape[i] == 1 ? 0 : at[at.size() - shape.size() + i]);
    }
    return flat;
  }
  double operator[](const Shape& at) const { return values.at(position(at)); }
  double& operator[](const Shape& at) { return values.at(position(at)); }

  Array as(DType type) const { return {shape, values, type}; }
};

inline Array filled(const Shape& shape, double value) {
  return {shape, std::vector<double>(element_count(shape), value)};
}

template <class Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  const int64_t count = element_count(shape);
  for (int64_t i = 0; i < count; ++i) visit(coordinates_of(i, shape));
}

template <class Element>
Array generate(const Shape& shape, const Element& element) {
  Array result{shape};
  for_each_index(shape, [&](const Shape& at) { result.values.push_back(element(at)); });
  return result;
}

inline Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline Shape part_of(const Shape& shape, int64_t first, int64_t last) {
  return {shape.begin() + first, shape.begin() + last};
}

inline Shape with(Shape shape, int64_t axis, int64_t value) {
  shape[axis] = value;
  return shape;
}

}  // namespace detcheck
