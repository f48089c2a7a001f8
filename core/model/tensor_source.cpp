#include "core/model/tensor_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/hash.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

using Source = TensorSpec::Source;

constexpr std::string_view kStepMark = "{step}";
constexpr std::string_view kWorkerMark = "{worker}";

std::string with_number(std::string text, std::string_view mark, int64_t number) {
  for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at)) {
    text.replace(at, mark.size(), std::to_string(number));
  }
  return text;
}

bool has_mark(const TensorSpec& spec, std::string_view mark) {
  return spec.file.native().find(mark) != std::string::npos || spec.key.find(mark) != std::string::npos;
}

Tensor filled(const Tensor& element, const Shape& shape) {
  Tensor tensor = Tensor::uninitialized(element.dtype(), shape);
  visit_dtype(element.dtype(), [&]<class T>(std::type_identity<T>) {
    std::fill_n(tensor.data<T>(), tensor.size(), *element.data<T>());
  });
  return tensor;
}

// The `size` rows from number * size on, wrapping round.
Tensor batch_of(const Tensor& all, int64_t size, __int128 number) {
  if (all.rank() == 0 || all.shape()[0] == 0) {
    throw Error(fmt::format("`batch` needs rows, but the shape is {}", to_string(all.shape())));
  }
  Shape shape = all.shape();
  const int64_t rows = std::exchange(shape[0], size);
  Tensor batch = Tensor::uninitialized(all.dtype(), shape);
  if (batch.size() == 0) return batch;
  const size_t row_bytes = all.byte_size() / rows;
  auto first = static_cast<int64_t>(number % rows * size % rows);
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

UnreadRows TensorSource::unread_rows(int64_t steps) {
  if (!spec_->batch || (spec_->source != Source::File && spec_->source != Source::Values)) return {};
  const Shape shape = spec_->source == Source::File ? whole_shape() : spec_->values.shape();
  if (shape.empty()) return {};
  const int64_t rows = shape[0];
  const __int128 workers = model_->workers.count;
  const __int128 first_batch = model_->first_step * workers;
  const __int128 batches = has_mark(*spec_, kWorkerMark) && has_mark(*spec_, kStepMark) ? 1
                           : has_mark(*spec_, kStepMark)                                ? workers
                                                                                        : steps * workers;
  const __int128 read = std::min<__int128>(batches, rows) * *spec_->batch;
  if (read >= rows) return {};
  return {static_cast<int64_t>((first_batch % rows * *spec_->batch + read) % rows),
          rows - static_cast<int64_t>(read), rows};
}

Tensor TensorSource::value(int64_t step, Backend& backend, int worker) {
  const DType expected = dtype();
  try {
    if (spec_->is_drawn() && !spec_->batch) return drawn(step, worker, backend);
    const Tensor all =
        spec_->is_drawn() ? backend.to_host(drawn(step, worker, backend)) : stored(step, worker);
    if (all.dtype() != expected) {
      throw Error(
          fmt::format("it is {} in step {} but {} in step {}; set `dtype` to read every step as one type",
                      name_of(all.dtype()), step, name_of(expected), model_->first_step));
    }
    const __int128 number = static_cast<__int128>(step) * model_->workers.count + worker;
    return backend.from_host(spec_->batch ? batch_of(all, *spec_->batch, number) : all);
  } catch (const Error& error) {
    fail(error);
  }
}

uint64_t TensorSource::draw_key(int64_t step, int worker) const {
  if (!spec_->is_drawn()) return 0;
  const uint64_t stream = hash_combine(spec_->seed.value_or(entropy_), hash_text(spec_->name));
  return hash_combine(hash_combine(stream, step), worker);
}

Tensor TensorSource::drawn(int64_t step, int worker, Backend& backend) const {
  const Tensor& arguments = spec_->values;
  if (spec_->source == Source::Integers) {
    const auto* bounds = arguments.data<int64_t>();
    const Tensor integers = backend.draw_integers(bounds[0], bounds[1], draw_key(step, worker), spec_->shape);
    return dtype_ == DType::Int64 ? integers : backend.cast(integers, *dtype_);
  }
  const Draw draw{spec_->source == Source::Normal ? Draw::Kind::Normal : Draw::Kind::Uniform, arguments.at(0),
                  arguments.at(1)};
  return backend.draw(draw, draw_key(step, worker), *dtype_, spec_->shape);
}

const Tensor& TensorSource::stored(int64_t step, int worker) {
  if (spec_->source == Source::Values) return spec_->values;
  const std::pair wanted{has_mark(*spec_, kStepMark) ? step : 0, has_mark(*spec_, kWorkerMark) ? worker : 0};
  if (!stored_.has_storage() || wanted != stored_for_) {
    stored_ = spec_->source == Source::Fill ? filled(spec_->values, spec_->shape) : read_file(step, worker);
    stored_for_ = wanted;
  }
  return stored_;
}

Tensor TensorSource::read_file(int64_t step, int worker) const {
  const auto filled_in = [&](const std::string& text) {
    return with_number(with_number(text, kStepMark, step), kWorkerMark, worker);
  };
  const Tensor tensor = read_tensor_file(
      {filled_in(spec_->file.string()), filled_in(spec_->key), spec_->columns, spec_->dtype});
  return spec_->one_column ? tensor.reshaped({tensor.size()}) : tensor;
}

void TensorSource::fail(const Error& cause) const {
  throw Error(
      fmt::format("{}: tensor `{}`: {}", location(model_->path, spec_->line), spec_->name, cause.what()));
}

}  // namespace detcheck
