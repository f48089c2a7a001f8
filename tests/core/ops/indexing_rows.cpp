#include "tests/core/ops/row.h"

namespace detcheck {
namespace {

using enum Accuracy;

int64_t from_front(double index, int64_t size) {
  return static_cast<int64_t>(index) + (index < 0 ? size : 0);
}

Results gather(const Call& c) {
  const Array& x = c[0];
  const int64_t axis = x.axis(c.integer("axis", 0));
  const int64_t after = axis + c[1].rank();
  const Shape shape =
      joined(joined(part_of(x.shape, 0, axis), c[1].shape), part_of(x.shape, axis + 1, x.rank()));
  return {generate(shape, [&](const Shape& at) {
    const int64_t index = from_front(c[1][part_of(at, axis, after)], x.shape[axis]);
    return x[joined(joined(part_of(at, 0, axis), {index}), part_of(at, after, std::ssize(at)))];
  })};
}

Results gather_elements(const Call& c) {
  const int64_t axis = c[0].axis(c.integer("axis", 0));
  return {generate(c[1].shape, [&](const Shape& at) {
    return c[0][with(at, axis, from_front(c[1][at], c[0].shape[axis]))];
  })};
}

Results gather_nd(const Call& c) {
  const int64_t shared = c.integer("batch_dims", 0);
  const int64_t tuple_axes = c[1].rank() - 1;
  const int64_t depth = c[1].shape.back();
  const Shape shape =
      joined(part_of(c[1].shape, 0, tuple_axes), part_of(c[0].shape, shared + depth, c[0].rank()));
  return {generate(shape, [&](const Shape& at) {
    Shape source = part_of(at, 0, shared);
    for (int64_t i = 0; i < depth; ++i) {
      source.push_back(from_front(c[1][joined(part_of(at, 0, tuple_axes), {i})], c[0].shape[shared + i]));
    }
    return c[0][joined(source, part_of(at, tuple_axes, std::ssize(at)))];
  })};
}

Results split(const Call& c) {
  const int64_t axis = c[0].axis(c.integer("axis", 0));
  const int64_t total = c[0].shape[axis];
  const int64_t parts = std::ssize(c.observed);
  Results results;
  for (int64_t part = 0, start = 0; part < parts; ++part) {
    const int64_t size =
        c.given(1) ? c[1].integers()[part] : std::min((total + parts - 1) / parts, total - start);
    results.push_back(generate(with(c[0].shape, axis, size),
                               [&](const Shape& at) { return c[0][with(at, axis, start + at[axis])]; }));
    start += size;
  }
  return results;
}

Results triangle(const Call& c) {
  const int64_t k = c.given(1) ? c[1].integers()[0] : 0;
  return {generate(c[0].shape, [&](const Shape& at) {
    const int64_t diagonal = at.back() - at[at.size() - 2];
    return (c.integer("upper", 1) != 0 ? diagonal >= k : diagonal <= k) ? c[0][at] : 0;
  })};
}

// `target_of` turns an update's coordinates into the data's.
Results scattered(const Call& c, const std::function<Shape(const Shape&)>& target_of) {
  const std::string how = c.text("reduction", "none");
  Array result = c[0];
  for_each_index(c[2].shape, [&](const Shape& at) {
    double& target = result[target_of(at)];
    if (how == "none") target = c[2][at];
    if (how == "add") target += c[2][at];
    if (how == "mul") target *= c[2][at];
    if (how == "min") target = lesser(target, c[2][at]);
    if (how == "max") target = greater(target, c[2][at]);
  });
  return {result};
}

Results scatter_nd(const Call& c) {
  const int64_t tuple_axes = c[1].rank() - 1;
  return scattered(c, [&](const Shape& at) {
    Shape target;
    for (int64_t i = 0; i < c[1].shape.back(); ++i) {
      target.push_back(from_front(c[1][joined(part_of(at, 0, tuple_axes), {i})], c[0].shape[i]));
    }
    return joined(target, part_of(at, tuple_axes, std::ssize(at)));
  });
}

Results scatter_elements(const Call& c) {
  const int64_t axis = c[0].axis(c.integer("axis", 0));
  return scattered(c,
                   [&](const Shape& at) { return with(at, axis, from_front(c[1][at], c[0].shape[axis])); });
}

Results segment_sum(const Call& c) {
  const Shape ids = c[1].integers();
  const int64_t sorted_count = ids.empty() ? 0 : ids.back() + 1;
  const int64_t count = c.given(2) ? c[2].integers()[0] : sorted_count;
  Array result = filled(joined({count}, part_of(c[0].shape, c[1].rank(), c[0].rank())), 0);
  for_each_index(c[0].shape, [&](const Shape& at) {
    const auto id = static_cast<int64_t>(c[1][part_of(at, 0, c[1].rank())]);
    if (id >= 0) result[joined({id}, part_of(at, c[1].rank(), c[0].rank()))] += c[0][at];
  });
  return {result};
}

// Adds `repeating`, whose indices name some element twice, under each reduction.
std::vector<Case> with_reductions(std::vector<Case> cases, const std::vector<Input>& repeating) {
  for (const std::string how : {"add", "mul", "min", "max"}) {
    cases.push_back({repeating, R"("reduction": ")" + how + '"'});
  }
  return cases;
}

}  // namespace

std::vector<Row> indexing_rows() {
  return {
      {"Gather",
       Exact,
       gather,
       {{{any({5, 3}), list({4, -5, 4, 2})}},
        {{any({2, 3, 2}), fixed(DType::Int32, {2, 2}, {2, 0, -1, 2})}, R"("axis": -2)"},
        {{any({3, 5}), indices({}, {3})}, R"("axis": 1)"},
        {{any({3, 2}), list({})}},
        {{any({3, 0}), list({1, 1})}},
        {{any({5, 17}), indices({1001}, {4, 0, 4, 1})}}}},
      {"GatherElements",
       Exact,
       gather_elements,
       {{{any({3, 3}), indices({4, 2}, {0, 1, 0, 2, -3, 1, 2, 0})}},
        {{any({2, 3, 2}), fixed(DType::Int32, {2, 1, 3}, {1, 0, -1})}, R"("axis": -1)"},
        {{any({3}), list({})}},
        {{any({7}), indices({kMany}, {6, 0, 3})}}}},
      {"GatherND",
       Exact,
       gather_nd,
       {{{any({4, 3}), indices({3, 1}, {2, 0, -2})}},
        {{any({2, 3, 2}), indices({1, 2, 2}, {1, -1, 0, 1})}},
        {{any({2, 3}), indices({2}, {1, 2})}},
        {{any({2, 3, 2}), indices({2, 2, 1}, {2, 2, 0, 1})}, R"("batch_dims": 1)"},
        {{any({2, 3}), indices({0, 1}, {})}},
        {{any({5, 17}), indices({1001, 1}, {4, 0, 4, 1})}}}},
      {"Split",
       Exact,
       split,
       {{.inputs = {any({6, 2})}, .outputs = 3},
        {.inputs = {any({2, 7})}, .attributes = R"("axis": -1, "num_outputs": 4)", .outputs = 4},
        {.inputs = {any({2, 5, 2}), list({1, 0, 4})}, .attributes = R"("axis": 1)", .outputs = 3},
        {.inputs = {any({0, 2})}, .outputs = 2},
        {.inputs = {any({kMany})}, .outputs = 2}}},
      {"Trilu",
       Exact,
       triangle,
       {{{any({3, 4})}},
        {{any({2, 4, 3}), indices({}, {-1})}},
        {{any({3, 4}), indices({}, {1})}, R"("upper": 0)"},
        {{any({0, 3})}},
        {{any({131, 127})}, R"("upper": 0)"}}},
      {"ScatterND", Absolute, scatter_nd,
       with_reductions(
           {{{any({5, 3}), indices({2, 1}, {-1, 1}), any({2, 3})}},
            {{any({2, 3, 2}), indices({1, 2, 2}, {1, -1, 0, 1}), any({1, 2, 2})}},
            {{any({2, 3}), indices({2}, {1, 2}), any({})}},
            {{any({2, 3}), indices({0, 1}, {}), any({0, 3})}},
            {{any({2, 0}), indices({1, 1}, {1}), any({1, 0})}},
            {{any({5, 17}), indices({1001, 1}, {4, 0, 4, 1}), any({1001, 17})}, R"("reduction": "add")"}},
           {any({4, 3}), indices({3, 1}, {2, 0, -2}), any({3, 3})})},
      {"ScatterElements", Absolute, scatter_elements,
       with_reductions(
           {{{any({3, 5}), indices({2, 2}, {4, 0, -2, 1}), any({2, 2})}, R"("axis": -1)"},
            {{any({2, 3, 2}), fixed(DType::Int32, {2, 1, 1}, {2, 0}), any({2, 1, 1})}, R"("axis": 1)"},
            {{any({3}), list({}), any({0})}},
            {{any({7}), indices({kMany}, {6, 0, 3}), any({kMany})}, R"("reduction": "add")"}},
           {any({3, 3}), indices({4, 2}, {0, 1, 0, 2, -3, 1, 2, 0}), any({4, 2})})},
      {"SegmentSum",
       Absolute,
       segment_sum,
       {{{any({5, 3}), list({1, 1, 1, 3, 4})}},
        {{any({3}), fixed(DType::Int32, {3}, {0, 0, 1})}},
        {{any({0, 3}), list({})}},
        {{any({2, 0}), list({0, 2})}},
        {{any({1001, 17}), indices({1001}, {2})}}}},
      {"UnsortedSegmentSum",
       Absolute,
       segment_sum,
       {{{any({5, 3}), list({3, 0, 3, -1, 0}), indices({}, {5})}},
        {{any({2, 2, 3}), indices({2, 2}, {1, 0, 0, 1}), indices({}, {2})}},
        {{any({3}), indices({}, {1}), indices({}, {2})}},
        {{any({0, 3}), list({}), indices({}, {2})}},
        {{any({2}), list({-1, -1}), indices({}, {0})}},
        {{any({1001, 17}), indices({1001}, {4, 0, 4, 1}), indices({}, {5})}}}},
  };
}

}  // namespace detcheck
