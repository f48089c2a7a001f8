#include <fmt/format.h>

#include <charconv>
#include <fstream>
#include <sstream>
#include <utility>

#include "core/base/json_tree.h"
#include "core/model/field.h"
#include "reports/fields.h"
#include "reports/formats.h"

namespace detcheck {
namespace {

// Reads one value. reports/fields.h says what each public member function is for.
class Reader {
 public:
  static constexpr bool kReads = true;

  Reader(const JsonTree& tree, std::string place) : tree_(tree), place_(std::move(place)) {}

  template <class T>
  void take_object(T& value) {
    expect<JsonTree::Object>("an object");
    fields::describe(*this, value);
  }

  void operator()(const char* key, auto& field) const {
    if (const JsonTree* member = find(key)) Reader(*member, place_ + "/" + key).take(field);
  }
  void required(const char* key, auto& field) const {
    check(find(key) != nullptr, fmt::format("it lacks `{}`", key));
    (*this)(key, field);
  }
  void or_null(const char* key, std::string& text) const { (*this)(key, text); }
  static void derived(const char* /*key*/, auto /*value*/) {}
  void check(bool holds, std::string_view complaint) const {
    if (!holds) fail(complaint);
  }

 private:
  [[noreturn]] void fail(std::string_view complaint) const {
    throw JsonSyntaxError(tree_.line, fmt::format("{}{}{}", place_, place_.empty() ? "" : ": ", complaint));
  }

  const JsonTree* find(std::string_view key) const {
    const JsonTree* member = tree_.find(key);
    return member != nullptr && member->as<std::monostate>() == nullptr ? member : nullptr;
  }

  template <class T>
  const T& expect(std::string_view what) const {
    if (tree_.as<T>() == nullptr) fail(fmt::format("it must be {}", what));
    return *tree_.as<T>();
  }

  void take(std::string& text) { text = expect<std::string>("a string"); }
  void take(bool& flag) { flag = expect<bool>("true or false"); }

  void take(double& number) {
    const auto* text = tree_.as<std::string>();
    const std::optional<double> named = text != nullptr ? nonfinite_named(*text) : std::nullopt;
    const auto* whole = tree_.as<int64_t>();
    number = named ? *named : whole != nullptr ? static_cast<double>(*whole) : expect<double>("a number");
  }

  void take(uint64_t& fingerprint) {
    const std::string& text = expect<std::string>("16 hex digits");
    const char* end = text.data() + text.size();
    check(text.size() == 16 && std::from_chars(text.data(), end, fingerprint, 16).ptr == end,
          "it must be 16 hex digits");
  }

  template <class T>
  void take(std::optional<T>& value) {
    if (tree_.as<std::monostate>() == nullptr) take(value.emplace(T{}));
  }

  template <class T>
  void take(std::vector<T>& items) {
    for (const JsonTree& item : expect<JsonTree::Array>("an array")) {
      Reader reader(item, fmt::format("{}/{}", place_, items.size()));
      reader.take(items.emplace_back());
    }
  }

  template <class T>
  void take(std::set<T>& items) {
    std::vector<T> list;
    take(list);
    items.insert(list.begin(), list.end());
  }

  template <class T, size_t kSize>
  void take(std::array<T, kSize>& items) {
    std::vector<T> list;
    take(list);
    check(list.size() == kSize, fmt::format("it must have {} items", kSize));
    std::ranges::copy(list, items.begin());
  }

  template <class T>
  void take(T& value) {
    if constexpr (std::is_enum_v<T>) {
      const auto names = fields::names_of(value);
      const auto* found = std::ranges::find(names, expect<std::string>("a string"));
      if (found == names.end()) fail(fmt::format("it must be one of {}", fmt::join(names, ", ")));
      value = static_cast<T>(found - names.begin());
    } else if constexpr (std::is_integral_v<T>) {
      const int64_t whole = expect<int64_t>("a whole number");
      check(std::in_range<T>(whole), "it is out of range");
      value = static_cast<T>(whole);
    } else {
      take_object(value);
    }
  }

  const JsonTree& tree_;
  std::string place_;  // As a JSON Pointer.
};

}  // namespace

Reports read_reports(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || is_directory(path)) throw Error(fmt::format("{}: cannot read it", path.string()));
  std::ostringstream text;
  text << file.rdbuf();
  Reports reports;
  try {
    const JsonTree tree = parse_json(text.str());
    Reader reader(tree, "");
    if (tree.find("reports") != nullptr && tree.find("findings") == nullptr) {
      reader.take_object(reports);
    } else {
      reader.take_object(reports.emplace_back());
    }
  } catch (const JsonSyntaxError& error) {
    throw Error(
        fmt::format("{}:{}: not a report from --json: {}", path.string(), error.line(), error.what()));
  }
  return reports;
}

}  // namespace detcheck
