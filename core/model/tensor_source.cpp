#include "core/model/tensor_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/hash.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

using Source = TensorSpec::Source;

constexpr std::string_view kStepMark = "{step}";

std::string with_step(std::string text, int64_t step) {
  for (size_t at = text.find(kStepMark); at != std::string::npos; at = text.find(kStepMark, at)) {
    text.replace(at, kStepMark.size(), std::to_string(step));
  }
  return text;
}

bool changes_with_step(const TensorSpec& spec) {
  return spec.file.native().find(kStepMark) != std::string::npos ||
         spec.key.find(kStepMark) != std::string::npos;
}

Tensor filled(const Tensor& element, const Shape& shape) {
  Tensor tensor = Tensor::uninitialized(element.dtype(), shape);
  visit_dtype(element.dtype(), [&]<class T>(std::type_identity<T>) {
    std::fill_n(tensor.data<T>(), tensor.size(), *element.data<T>());
  });
  return tensor;
}

// The `size` rows from number * size on, wrapping round.
Tensor batch_of(const Tensor& all, int64_t size, int64_t number) {
  if (all.rank() == 0 || all.shape()[0] == 0) {
    throw Error(fmt::format("`batch` needs rows, but the shape is {}", to_string(all.shape())));
  }
  Shape shape = all.shape();
  const int64_t rows = std::exchange(shape[0], size);
  Tensor batch = Tensor::uninitialized(all.dtype(), shape);
  if (batch.size() == 0) return batch;
  const size_t row_bytes = all.byte_size() / rows;
  auto first = static_cast<int64_t>(static_cast<__int128>(number) * size % rows);
  for (int64_t done = 0; done < size; first = 0) {
    const int64_t count = std::min(size - done, rows - first);
    std::copy_n(all.bytes() + first * row_bytes, count * row_bytes, batch.bytes() + done * row_bytes);
    done += count;
  }
  return batch;
}

}  // namespace

TensorSource::TensorSource(const Model& model, const TensorSpec& spec, uint64_t entropy)
    : model_(&model), spec_(&spec), entropy_(entropy), dtype_(spec.dtype) {}

DType TensorSource::dtype() {
  try {
    if (!dtype_) dtype_ = stored(model_->first_step).dtype();
    return *dtype_;
  } catch (const Error& error) {
    fail(error);
  }
}

Shape TensorSource::whole_shape() {
  try {
    return spec_->source == Source::File ? stored(model_->first_step).shape() : spec_->shape;
  } catch (const Error& error) {
    fail(error);
  }
}

Tensor TensorSource::value(int64_t step, Backend& backend) {
  const DType expected = dtype();
  try {
    if (spec_->is_drawn() && !spec_->batch) return drawn(step, backend);
    const Tensor all = spec_->is_drawn() ? backend.to_host(drawn(step, backend)) : stored(step);
    if (all.dtype() != expected) {
      throw Error(
          fmt::format("it is {} in step {} but {} in step {}; set `dtype` to read every step as one type",
                      name_of(all.dtype()), step, name_of(expected), model_->first_step));
    }
    return backend.from_host(spec_->batch ? batch_of(all, *spec_->batch, step) : all);
  } catch (const Error& error) {
    fail(error);
  }
}

uint64_t TensorSource::draw_key(int64_t step) const {
  constexpr uint64_t kWorker = 0;
  if (!spec_->is_drawn()) return 0;
  const uint64_t stream = hash_combine(spec_->seed.value_or(entropy_), hash_text(spec_->name));
  return hash_combine(hash_combine(stream, step), kWorker);
}

Tensor TensorSource::drawn(int64_t step, Backend& backend) const {
  const Tensor& arguments = spec_->values;
  if (spec_->source == Source::Integers) {
    const auto* bounds = arguments.data<int64_t>();
    const Tensor integers = backend.draw_integers(bounds[0], bounds[1], draw_key(step), spec_->shape);
    return dtype_ == DType::Int64 ? integers : backend.cast(integers, *dtype_);
  }
  const Draw draw{spec_->source == Source::Normal ? Draw::Kind::Normal : Draw::Kind::Uniform, arguments.at(0),
                  arguments.at(1)};
  return backend.draw(draw, draw_key(step), *dtype_, spec_->shape);
}

const Tensor& TensorSource::stored(int64_t step) {
  if (spec_->source == Source::Values) return spec_->values;
  if (!stored_.has_storage() || (step != stored_step_ && changes_with_step(*spec_))) {
    stored_ = spec_->source == Source::Fill ? filled(spec_->values, spec_->shape) : read_file(step);
    stored_step_ = step;
  }
  return stored_;
}

Tensor TensorSource::read_file(int64_t step) const {
  const Tensor tensor = read_tensor_file(
      {with_step(spec_->file.string(), step), with_step(spec_->key, step), spec_->columns, spec_->dtype});
  return spec_->one_column ? tensor.reshaped({tensor.size()}) : tensor;
}

void TensorSource::fail(const Error& cause) const {
  throw Error(
      fmt::format("{}: tensor `{}`: {}", location(model_->path, spec_->line), spec_->name, cause.what()));
}

}  // namespace detcheck
