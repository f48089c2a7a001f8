#include "probes/checks/watch/course.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

namespace detcheck {
namespace {

constexpr int64_t kMostPoints = 400;
constexpr size_t kMostLayersOfOptimizer = 128;
constexpr size_t kMostLayers = 512;

// A NaN is the highest.
void raise_to(std::optional<double>& point, std::optional<double> value) {
  if (value && (!point || std::isnan(*value) || *value > *point)) point = value;
}

void halve(Course::Curve& curve) {
  Course::Curve half((curve.size() + 1) / 2);
  for (size_t i = 0; i < curve.size(); ++i) raise_to(half[i / 2], curve[i]);
  curve = std::move(half);
}

// More would only make the report larger.
double to_three_digits(double value) { return std::strtod(fmt::format("{:.2e}", value).c_str(), nullptr); }

std::string first_parts(const std::string& name, size_t parts) {
  size_t end = 0;
  for (; parts > 0 && end != std::string::npos; --parts) end = name.find('.', end + 1);
  return name.substr(0, end);
}

}  // namespace

std::string layer_of(const std::string& parameter) { return parameter.substr(0, parameter.rfind('.')); }

std::vector<size_t> CourseCollector::layers_for(const std::vector<std::string>& parameters) {
  constexpr size_t kDeepest = 12;
  std::vector<std::string> names;
  for (size_t depth = kDeepest; depth > 0; --depth) {
    names.clear();
    for (const std::string& parameter : parameters) names.push_back(first_parts(layer_of(parameter), depth));
    if (std::set(names.begin(), names.end()).size() <= kMostLayersOfOptimizer) break;
  }
  std::vector<size_t> layers;
  for (std::string& name : names) {
    if (positions_.size() >= kMostLayers && !positions_.contains(name)) name = "all others";
    const auto [entry, is_new] = positions_.try_emplace(name, positions_.size());
    if (is_new) course_.layers.push_back({name, Course::Curve(course_.losses.size())});
    layers.push_back(entry->second);
  }
  return layers;
}

void CourseCollector::add(const Vitals& vitals, const std::vector<size_t>& layers) {
  for (; vitals.step / course_.steps_per_point >= kMostPoints; course_.steps_per_point *= 2) {
    halve(course_.losses);
    for (Course::Layer& layer : course_.layers) halve(layer.norms);
  }
  const size_t point = vitals.step / course_.steps_per_point;
  if (point >= course_.losses.size()) {
    course_.losses.resize(point + 1);
    for (Course::Layer& layer : course_.layers) layer.norms.resize(point + 1);
  }
  raise_to(course_.losses[point], vitals.loss);
  // An overflow that the loss scaler has dealt with would hide the steps round it.
  if (vitals.update == StepEnd::Update::Skipped) return;
  std::map<size_t, double> squares;
  for (size_t i = 0; i < std::min(layers.size(), vitals.norms.size()); ++i)
    squares[layers[i]] += vitals.norms[i] * vitals.norms[i];
  for (const auto& [layer, square] : squares) {
    std::optional<double>& norm = course_.layers[layer].norms[point];
    if (!norm || !(std::sqrt(square) <= *norm)) raise_to(norm, to_three_digits(std::sqrt(square)));
  }
}

}  // namespace detcheck
