#include "core/model/field.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "core/base/text.h"
#include "core/model/location.h"

namespace detcheck {
namespace {

std::string excerpt(const JsonTree& json) {
  constexpr size_t kLongest = 48;
  const std::string text = to_json(json);
  return text.size() <= kLongest ? text : fmt::format("{:.{}}...", text, kLongest);
}

std::string unknown(const std::string& noun, const std::string& word, const Field::Names& choices) {
  const std::string hint = suggest_nearest(word, choices);
  return fmt::format("unknown {} `{:.100}`{}", noun, word,
                     hint.empty() ? fmt::format("; the choices are {}", fmt::join(choices, ", ")) : hint);
}

}  // namespace

std::optional<double> nonfinite_named(std::string_view text) {
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (text == "inf") return std::numeric_limits<double>::infinity();
  if (text == "-inf") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

Field Field::about(std::string subject) const {
  Field field = *this;
  field.subject_ = std::move(subject);
  return field;
}

void Field::fail(const std::string& cause) const {
  throw Error(
      fmt::format("{}: {}{}{}", location(*path_, line()), subject_, subject_.empty() ? "" : ": ", cause));
}

void Field::fail_expecting(std::string_view expected) const {
  const std::string what = key_.empty() ? "the model" : fmt::format("`{}`", key_);
  fail(fmt::format("{}{} must be {}, not {}", is_item_ ? "each item of " : "", what, expected,
                   excerpt(*json_)));
}

bool Field::boolean() const {
  if (!is<bool>()) fail_expecting("true or false");
  return std::get<bool>(json_->value);
}

std::optional<Number> Field::as_number() const {
  if (const auto* integer = json_->as<int64_t>()) return *integer;
  if (const auto* fraction = json_->as<double>()) return *fraction;
  if (const auto* word = json_->as<std::string>()) return nonfinite_named(*word);
  return std::nullopt;
}

double Field::real() const {
  const std::optional<Number> number = as_number();
  if (!number) fail_expecting("a number");
  return std::visit([](auto value) { return static_cast<double>(value); }, *number);
}

int64_t Field::whole(int64_t least) const {
  const std::optional<Number> number = as_number();
  const Tensor element = Tensor::uninitialized(DType::Int64, {});
  if (!number || !try_store(*number, element, 0) || *element.data<int64_t>() < least) {
    const bool too_large = is<double>() && std::abs(real()) > 1e15;
    fail_expecting(fmt::format("a whole number{}{}",
                               least == INT64_MIN ? "" : fmt::format(" from {} up", least),
                               too_large ? " that fits int64" : ""));
  }
  return *element.data<int64_t>();
}

const std::string& Field::text() const {
  if (!is<std::string>()) fail_expecting("a string");
  return std::get<std::string>(json_->value);
}

const std::string& Field::name() const {
  if (!is<std::string>() || text().empty()) fail_expecting("a name");
  return text();
}

size_t Field::choice(const std::string& noun, const Names& choices) const {
  const auto found =
      std::ranges::find_if(choices, [&](const auto& one) { return equal_but_for_case(one, text()); });
  if (found == choices.end()) fail(unknown(noun, text(), choices));
  return found - choices.begin();
}

Field Field::item(const JsonTree& part) const {
  Field field = *this;
  field.json_ = &part;
  field.is_item_ = true;
  return field;
}

std::vector<Field> Field::items() const {
  if (!is<JsonTree::Array>()) fail_expecting("an array");
  const auto& parts = std::get<JsonTree::Array>(json_->value);
  std::vector<Field> fields;
  fields.reserve(parts.size());
  for (const JsonTree& part : parts) fields.push_back(item(part));
  return fields;
}

std::pair<Field, Field> Field::pair(std::string_view form) const {
  const auto* parts = json_->as<JsonTree::Array>();
  if (parts == nullptr || parts->size() != 2) fail_expecting(form);
  return {item(parts->front()), item(parts->back())};
}

Field Field::member(const JsonTree::Member& part) const {
  Field field = *this;
  field.json_ = &part.value;
  field.key_ = part.key;
  field.is_item_ = false;
  return field;
}

const JsonTree::Object& Field::object() const {
  if (!is<JsonTree::Object>()) fail_expecting("an object");
  return std::get<JsonTree::Object>(json_->value);
}

std::vector<Field> Field::members() const {
  std::vector<Field> fields;
  std::unordered_map<std::string_view, int> lines;
  for (const JsonTree::Member& part : object()) {
    fields.push_back(member(part));
    if (const auto [first, is_new] = lines.emplace(part.key, part.value.line); !is_new) {
      fields.back().fail(
          fmt::format("duplicate key `{}`; the first is at {}", part.key, location(*path_, first->second)));
    }
  }
  return fields;
}

void Field::allow_keys(const Names& keys) const {
  for (const Field& field : members()) {
    if (std::ranges::find(keys, field.key_) == keys.end()) field.fail(unknown("key", field.key(), keys));
  }
}

std::optional<Field> Field::find(std::string_view key) const {
  const auto found = std::ranges::find(object(), key, &JsonTree::Member::key);
  if (found == object().end()) return std::nullopt;
  return member(*found);
}

std::optional<Field> Field::find_set(std::string_view key) const {
  const std::optional<Field> field = find(key);
  return field && field->is_null() ? std::nullopt : field;
}

Field Field::required(std::string_view key) const {
  const std::optional<Field> field = find(key);
  if (!field) fail(fmt::format("`{}` is missing", key));
  return *field;
}

}  // namespace detcheck
