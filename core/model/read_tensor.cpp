#include <fmt/format.h>

#include <cmath>

#include "core/model/readers.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

using Source = TensorSpec::Source;

// In the order of TensorSpec::Source.
constexpr std::array kSourceKeys = {"values", "fill", "normal", "uniform", "integers", "file"};

Source source_of(const Field& tensor) {
  std::optional<size_t> found;
  for (size_t i = 0; i < kSourceKeys.size(); ++i) {
    const std::optional<Field> field = tensor.find(kSourceKeys[i]);
    if (!field) continue;
    if (found) {
      field->fail(
          fmt::format("it has two sources, `{}` and `{}`; keep one", kSourceKeys[*found], field->key()));
    }
    found = i;
  }
  if (!found) tensor.fail(fmt::format("it has no source; give one of {}", fmt::join(kSourceKeys, ", ")));
  return static_cast<Source>(*found);
}

// A key that would have no effect is a mistake.
void refuse_unless(bool applies, const Field& tensor, std::string_view key, std::string_view owner) {
  const std::optional<Field> field = tensor.find(key);
  if (field && !applies) field->fail(fmt::format("`{}` goes only with {}", key, owner));
}

Shape read_shape(const Field& field) {
  Shape shape;
  for (const Field& size : field.items()) shape.push_back(size.whole(0));
  try {
    element_count(shape);
  } catch (const Error& error) {
    field.fail(error.what());
  }
  return shape;
}

void require_fit(const Field& field, Number number, DType dtype) {
  if (!try_store(number, Tensor::uninitialized(dtype, {}), 0)) field.fail(describe_misfit(number, dtype));
}

Tensor read_float_draw(const Field& field, bool is_normal, DType dtype) {
  if (!is_float(dtype)) {
    field.fail(fmt::format("`{}` needs a float dtype, not {}; `integers` draws whole numbers", field.key(),
                           name_of(dtype)));
  }
  const auto [first, second] = field.pair(is_normal ? "[mean, deviation]" : "[low, high]");
  const std::array arguments = {first.real(), second.real()};
  for (const double argument : arguments) {
    if (!std::isfinite(argument)) field.fail_expecting("two finite numbers");
    require_fit(field, argument, dtype);
  }
  if (is_normal && arguments[1] < 0) field.fail_expecting("[mean, deviation] with a deviation of 0 or more");
  if (!is_normal && arguments[0] >= arguments[1]) field.fail_expecting("[low, high] with low below high");
  return Tensor::from_doubles(DType::Float64, {2}, arguments);
}

int64_t last_consecutive_integer(DType dtype) {
  if (is_half(dtype)) return dtype == DType::Float16 ? 1 << 11 : 1 << 8;
  return int64_t{1} << (dtype == DType::Float32 ? 24 : 53);
}

Tensor read_integer_draw(const Field& field, DType dtype) {
  const auto [low, high] = field.pair("[low, high]");
  const std::array bounds = {low.whole(), high.whole()};
  if (bounds[0] >= bounds[1]) field.fail_expecting("[low, high] with low below high, which is never drawn");
  require_fit(low, bounds[0], dtype);
  require_fit(high, bounds[1] - 1, dtype);
  // Rounding would skew the draw, and could give `high` itself.
  const int64_t limit = last_consecutive_integer(dtype);
  if (is_float(dtype) && (bounds[0] < -limit || bounds[1] - 1 > limit)) {
    field.fail(fmt::format("{} holds every whole number only up to {}; use a wider dtype for `integers`",
                           name_of(dtype), limit));
  }
  return Tensor::from_integers({2}, bounds);
}

// `shape` folds a flat list, which is also the only way to write an empty matrix.
Tensor with_shape(const Tensor& values, const Field& field) {
  const Shape shape = read_shape(field);
  if (shape != values.shape() && (values.rank() > 1 || element_count(shape) != values.size())) {
    field.fail(fmt::format("`shape` is {}, but `values` has the shape {}", to_string(shape),
                           to_string(values.shape())));
  }
  return values.reshaped(shape);
}

void read_generated(const Field& tensor, TensorSpec& spec) {
  const Field source = tensor.required(kSourceKeys[static_cast<size_t>(spec.source)]);
  const DType dtype = spec.dtype.value_or(spec.source == Source::Integers ? DType::Int64 : DType::Float32);
  spec.dtype = dtype;
  const std::optional<Field> shape = tensor.find("shape");
  if (spec.source == Source::Values) {
    spec.values = read_values(source, dtype);
    if (shape) spec.values = with_shape(spec.values, *shape);
    spec.shape = spec.values.shape();
    return;
  }
  if (shape) spec.shape = read_shape(*shape);
  if (spec.source == Source::Fill) {
    if (source.is<JsonTree::Array>()) source.fail_expecting("one number");
    spec.values = read_values(source, dtype);
  } else if (spec.source == Source::Integers) {
    spec.values = read_integer_draw(source, dtype);
  } else {
    spec.values = read_float_draw(source, spec.source == Source::Normal, dtype);
  }
}

void read_columns(const Field& tensor, TensorSpec& spec) {
  const std::optional<Field> column = tensor.find("column");
  const std::optional<Field> columns = tensor.find("columns");
  if (column && !columns) {
    spec.columns = {column->text()};
    spec.one_column = true;
  } else if (columns && !column) {
    for (const Field& name : columns->items()) spec.columns.push_back(name.text());
    if (spec.columns.empty()) columns->fail_expecting("at least one name");
  } else {
    tensor.fail("a table needs either `columns`, for a matrix, or `column`, for a vector");
  }
  spec.dtype = spec.dtype.value_or(DType::Float32);
}

FileFormat read_file_name(const Field& file, TensorSpec& spec) {
  const std::optional<FileFormat> format = format_of(file.text());
  if (!format) file.fail_expecting("a .safetensors, .npy, .npz, .csv or .tsv file");
  spec.file = file.path().parent_path() / file.text();
  return *format;
}

int64_t read_batch(const Field& field, const TensorSpec& spec) {
  if (spec.source != Source::File && (spec.shape.empty() || spec.shape[0] == 0)) {
    field.fail(fmt::format("`batch` needs rows, but the shape is {}", to_string(spec.shape)));
  }
  return field.whole(1);
}

}  // namespace

Seed read_seed(const Field& field) { return field.is_null() ? Seed() : Seed(field.whole(0)); }

TensorSpec read_tensor(const Field& declaration, std::string_view section, Seed model_seed) {
  static const Field::Names keys = {"values", "fill", "normal", "uniform", "integers", "file",  "shape",
                                    "dtype",  "seed", "key",    "columns", "column",   "batch", "per_worker"};
  TensorSpec spec{.name = declaration.key(), .line = declaration.line(), .seed = model_seed};
  const Field tensor = declaration.about(fmt::format("tensor `{}`", spec.name));
  if (!tensor.is<JsonTree::Object>()) {
    if (!tensor.is<JsonTree::Array>() && !tensor.as_number()) {
      tensor.fail_expecting(R"(a number, an array, or an object such as {"file": "x.npy"})");
    }
    spec.dtype = DType::Float32;
    spec.values = read_values(tensor, DType::Float32);
    spec.shape = spec.values.shape();
    return spec;
  }

  tensor.allow_keys(keys);
  spec.source = source_of(tensor);
  if (const auto dtype = tensor.find("dtype")) {
    spec.dtype = static_cast<DType>(dtype->choice("dtype", {kDTypeNames.begin(), kDTypeNames.end()}));
  }
  std::optional<FileFormat> format;
  if (const auto file = tensor.find("file")) format = read_file_name(*file, spec);
  const bool is_table = format && has_columns(*format);

  refuse_unless(!format, tensor, "shape", "values, a fill or a draw; a file has its own");
  refuse_unless(spec.is_drawn(), tensor, "seed", "a draw: `normal`, `uniform` or `integers`");
  refuse_unless(format && has_keys(*format), tensor, "key", "a .safetensors or .npz file");
  refuse_unless(is_table, tensor, "column", "a .csv or .tsv file");
  refuse_unless(is_table, tensor, "columns", "a .csv or .tsv file");
  refuse_unless(section == "inputs", tensor, "batch", "a tensor in `inputs`");
  refuse_unless(section == "state", tensor, "per_worker", "a tensor in `state`");

  if (!format) read_generated(tensor, spec);
  if (is_table) read_columns(tensor, spec);
  if (const auto key = tensor.find("key")) spec.key = key->name();
  if (const auto seed = tensor.find("seed")) spec.seed = read_seed(*seed);
  if (const auto batch = tensor.find_set("batch")) spec.batch = read_batch(*batch, spec);
  if (const auto per_worker = tensor.find("per_worker")) spec.per_worker = per_worker->boolean();
  return spec;
}

}  // namespace detcheck
