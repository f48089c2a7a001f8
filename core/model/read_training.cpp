// The keys that say how a model is trained, besides its optimizer.

#include <cmath>

#include "core/base/text.h"
#include "core/model/readers.h"
#include "core/tensor/checkpoint.h"

namespace detcheck {
namespace {

// The scale is kept in float32.
double read_scale(const Field& field) {
  const auto scale = static_cast<float>(field.real());
  if (!std::isfinite(scale) || scale <= 0) field.fail_expecting("a number above 0 that float32 holds");
  return scale;
}

LossScale read_loss_scale(const Field& field) {
  if (field.as_number()) return {.initial = read_scale(field)};
  LossScale scale{.initial = 65536, .dynamic = true};
  if (field.is<JsonTree::Object>()) {
    const Field settings = field.about("loss_scale");
    settings.allow_keys({"initial", "growth_interval"});
    if (const auto initial = settings.find("initial")) scale.initial = read_scale(*initial);
    if (const auto interval = settings.find("growth_interval")) scale.growth_interval = interval->whole(1);
  } else if (!field.is<std::string>() || !equal_but_for_case(field.text(), "dynamic")) {
    field.fail_expecting(R"(a number, "dynamic", or an object such as {"initial": 65536})");
  }
  return scale;
}

void read_start(const Field& declaration, Model& model) {
  if (!declaration.is<JsonTree::Object>()) declaration.fail_expecting(R"(an object such as {"step": 5})");
  const Field field = declaration.about("start");
  field.allow_keys({"step", "checkpoint"});
  const std::optional<Field> step = field.find("step");
  if (step) model.first_step = step->whole(0);
  if (const auto file = field.find_set("checkpoint")) {
    model.checkpoint = file->path().parent_path() / file->name();
    model.checkpoint_line = file->line();
    try {
      if (!step) model.first_step = open_checkpoint(model.checkpoint).step.value_or(0);
    } catch (const Error& error) {
      file->fail(error.what());
    }
  }
  if (model.first_step > INT64_MAX / 2) step.value_or(field).fail("`step` must be below 2^62");
}

}  // namespace

Precision read_precision(const Field& field) {
  return static_cast<Precision>(field.choice("precision", {kPrecisionNames.begin(), kPrecisionNames.end()}));
}

void read_training(const Field& root, Model& model) {
  if (const auto precision = root.find_set("precision")) model.precision = read_precision(*precision);
  if (const auto start = root.find_set("start")) read_start(*start, model);
  const auto with_loss = [&](std::string_view key) {
    std::optional<Field> field = root.find_set(key);
    const bool is_idle = field && key != "clip_norm" && field->as_number() && field->real() == 1;
    if (field && !is_idle && model.loss.empty()) field->fail("`" + field->key() + "` needs a `loss`");
    return field;
  };
  if (const auto scale = with_loss("loss_scale")) {
    model.loss_scale = read_loss_scale(*scale);
    model.loss_scale.line = scale->line();
  }
  if (const auto accumulate = with_loss("accumulate")) {
    model.accumulate = accumulate->whole(1);
    model.accumulate_line = accumulate->line();
  }
  if (const auto limit = with_loss("clip_norm")) {
    model.clip_norm = limit->real();
    model.clip_norm_line = limit->line();
    if (!(*model.clip_norm > 0)) limit->fail_expecting("above 0");
  }
}

}  // namespace detcheck
