#include "core/base/json_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

namespace detcheck {
namespace {

// Receives the library's SAX events, and learns their lines from how far the stream has been read.
class TreeBuilder {
 public:
  explicit TreeBuilder(const std::string& text) : text_(text), stream_(text) {}

  JsonTree build() {
    nlohmann::json::sax_parse(stream_, this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return std::move(root_);
  }

  bool null() { return add(std::monostate{}); }
  bool boolean(bool value) { return add(value); }
  // The library sends only numbers with a minus sign here, so a zero was written as -0.
  bool number_integer(int64_t value) { return value == 0 ? add(-0.0) : add(value); }
  bool number_unsigned(uint64_t value) {
    return std::in_range<int64_t>(value) ? add(static_cast<int64_t>(value)) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(JsonTree::Object{}); }
  bool start_array(size_t /*size*/) { return open(JsonTree::Array{}); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& key) {
    open_.back()->as<JsonTree::Object>()->push_back({std::move(key), {.line = current_line()}});
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& token, const nlohmann::json::exception& error) {
    // The library leads with its own code and position, and quotes a token of any length or encoding.
    std::string cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.erase(0, dash < cause.find('\'') ? dash + 3 : cause.find("] ") + 2);
    const std::string quoted = fmt::format("; last read: '{}'", token);
    if (const size_t at = cause.find(quoted); at != std::string::npos) cause.erase(at, quoted.size());
    const int line = current_line();
    if (is_bare_nonfinite(counted_)) cause = R"(JSON has no NaN or Infinity; write "nan", "inf" or "-inf")";
    const size_t line_start = counted_ == 0 ? 0 : text_.rfind('\n', counted_ - 1) + 1;
    throw JsonSyntaxError(
        line, fmt::format("syntax error at column {}: {:.200}", counted_ - line_start + 1, cause));
  }

 private:
  // Python's json module writes these. The library stops at the first letter, or the second of "nan".
  bool is_bare_nonfinite(size_t at) const {
    const std::string_view text = text_;
    const std::string_view rest = text.substr(at);
    return rest.starts_with("NaN") || rest.starts_with("Inf") || rest.starts_with("inf") ||
           (at > 0 && text.substr(at - 1).starts_with("nan"));
  }

  int current_line() {
    // The last character read is left out: after a number it is already the next one.
    const std::streamoff read = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; std::cmp_less(counted_ + 1, read); ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  JsonTree& next_slot() {
    if (open_.empty()) return root_ = {.line = current_line()};
    if (auto* members = open_.back()->as<JsonTree::Object>()) return members->back().value;
    return open_.back()->as<JsonTree::Array>()->emplace_back(JsonTree{.line = current_line()});
  }

  template <class T>
  bool add(T value) {
    next_slot().value = std::move(value);
    return true;
  }

  template <class Container>
  bool open(Container empty) {
    if (open_.size() == JsonTree::kDeepestNesting) {
      throw JsonSyntaxError(current_line(), fmt::format("arrays and objects are nested more than {} deep",
                                                        JsonTree::kDeepestNesting));
    }
    JsonTree& slot = next_slot();
    slot.value = std::move(empty);
    open_.push_back(&slot);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  const std::string& text_;
  std::istringstream stream_;
  size_t counted_ = 0;
  int line_ = 1;
  JsonTree root_;
  std::vector<JsonTree*> open_;
};

struct Writer {
  std::string text;

  void operator()(std::monostate /*null*/) { text += "null"; }
  void operator()(bool value) { text += value ? "true" : "false"; }
  void operator()(int64_t value) { text += std::to_string(value); }
  // A literal's type depends on whether it is written as a whole number, so 16.0 keeps its point.
  void operator()(double value) { text += nlohmann::json(value).dump(); }
  void operator()(const std::string& value) {
    text += nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  void operator()(const JsonTree::Array& items) {
    text += '[';
    for (const JsonTree& item : items) {
      if (&item != items.data()) text += ", ";
      std::visit(*this, item.value);
    }
    text += ']';
  }
  void operator()(const JsonTree::Object& members) {
    text += '{';
    for (const JsonTree::Member& member : members) {
      if (&member != members.data()) text += ", ";
      (*this)(member.key);
      text += ": ";
      std::visit(*this, member.value.value);
    }
    text += '}';
  }
};

}  // namespace

const JsonTree* JsonTree::find(std::string_view key) const {
  const auto* members = as<Object>();
  if (members == nullptr) return nullptr;
  const auto found = std::ranges::find(*members, key, &Member::key);
  return found != members->end() ? &found->value : nullptr;
}

JsonTree* JsonTree::find(std::string_view key) {
  return const_cast<JsonTree*>(std::as_const(*this).find(key));
}

JsonTree parse_json(const std::string& text) { return TreeBuilder(text).build(); }

std::string to_json(const JsonTree& tree) {
  Writer writer;
  std::visit(writer, tree.value);
  return std::move(writer.text);
}

}  // namespace detcheck
