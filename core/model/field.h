#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/json_tree.h"
#include "core/tensor/number.h"

namespace detcheck {

// What "nan", "inf" or "-inf" stands for.
std::optional<double> nonfinite_named(std::string_view text);

// One value of a model file, read as the type that its place calls for. Whatever does not fit throws
// Error as "file:line: subject: cause". The tree and the path must outlive the field.
class Field {
 public:
  using Names = std::vector<std::string>;

  Field(const JsonTree& root, const std::filesystem::path& path) : json_(&root), path_(&path) {}

  // The same value, with messages about it and its parts led by `subject`, such as "node `x`".
  Field about(std::string subject) const;
  [[noreturn]] void fail(const std::string& cause) const;
  // "`key` must be `expected`, not ...".
  [[noreturn]] void fail_expecting(std::string_view expected) const;

  const JsonTree& json() const { return *json_; }
  const std::filesystem::path& path() const { return *path_; }
  int line() const { return json_->line; }
  // Of this value, or of the array that holds it.
  std::string key() const { return std::string(key_); }
  template <class T>
  bool is() const {
    return json_->as<T>() != nullptr;
  }
  bool is_null() const { return is<std::monostate>(); }

  bool boolean() const;
  std::optional<Number> as_number() const;
  double real() const;
  int64_t whole(int64_t least = INT64_MIN) const;
  const std::string& text() const;
  // A string that is not empty.
  const std::string& name() const;
  // The position of this string among `choices`. `noun` says what they are.
  size_t choice(const std::string& noun, const Names& choices) const;

  std::vector<Field> items() const;
  // A part of this array.
  Field item(const JsonTree& part) const;
  // Exactly two items. `form` shows them, as "[low, high]".
  std::pair<Field, Field> pair(std::string_view form) const;

  // Refuses a repeated key.
  std::vector<Field> members() const;
  // Refuses any other key too.
  void allow_keys(const Names& keys) const;
  std::optional<Field> find(std::string_view key) const;
  // As find, but null counts as absent.
  std::optional<Field> find_set(std::string_view key) const;
  Field required(std::string_view key) const;

 private:
  Field member(const JsonTree::Member& part) const;
  const JsonTree::Object& object() const;

  const JsonTree* json_;
  const std::filesystem::path* path_;
  std::string subject_;
  std::string_view key_;
  bool is_item_ = false;
};

}  // namespace detcheck
