#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/base/error.h"

namespace detcheck {

// JSON as it was written: each value knows its line, and an object keeps its order and any repeated
// key. nlohmann/json's own tree has no lines, and its ordered form takes quadratic time to build.
struct JsonTree {
  struct Member;
  using Array = std::vector<JsonTree>;
  using Object = std::vector<Member>;

  static constexpr size_t kDeepestNesting = 64;

  // A whole number beyond int64 is held as a double.
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value;
  int line = 0;  // Of its key, if it has one.

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  template <class T>
  T* as() {
    return std::get_if<T>(&value);
  }

  // Null if this is no object or lacks the key.
  const JsonTree* find(std::string_view key) const;
  JsonTree* find(std::string_view key);
};

struct JsonTree::Member {
  std::string key;
  JsonTree value;
};

class JsonSyntaxError : public Error {
 public:
  JsonSyntaxError(int line, const std::string& cause) : Error(cause), line_(line) {}
  int line() const { return line_; }

 private:
  int line_;
};

// Takes comments and a byte-order mark. Throws JsonSyntaxError.
JsonTree parse_json(const std::string& text);

// On one line, with a space after each comma and colon.
std::string to_json(const JsonTree& tree);

}  // namespace detcheck
