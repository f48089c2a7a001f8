#include "reports/formats.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "reports/fields.h"

namespace detcheck {
namespace {

using Json = nlohmann::ordered_json;

// Writes one object. reports/fields.h says what each member function is for.
class Writer {
 public:
  static constexpr bool kReads = false;

  template <class T>
  static Json object_of(T& value) {
    Writer writer;
    fields::describe(writer, value);
    return std::move(writer.object_);
  }

  void operator()(const char* key, auto& field) { object_[key] = value_of(field); }
  void required(const char* key, auto& field) { (*this)(key, field); }
  void or_null(const char* key, const std::string& text) {
    object_[key] = text.empty() ? Json() : Json(text);
  }
  void derived(const char* key, auto value) { (*this)(key, value); }
  static void check(bool /*holds*/, std::string_view /*complaint*/) {}

 private:
  template <class T>
  static Json value_of(std::optional<T>& value) {
    return value ? value_of(*value) : Json();
  }

  // The library would write these as null.
  static Json value_of(double& value) {
    if (std::isnan(value)) return "nan";
    if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
    return value;
  }

  // Many readers of JSON would round a fingerprint.
  static Json value_of(uint64_t& value) { return fmt::format("{:016x}", value); }

  template <class T>
  static Json value_of(T& value) {
    if constexpr (std::is_enum_v<T>) {
      return fields::names_of(value)[static_cast<size_t>(value)];
    } else if constexpr (std::is_integral_v<T> || std::is_convertible_v<T, std::string>) {
      return value;
    } else if constexpr (std::ranges::range<T>) {
      Json list = Json::array();
      for (auto& item : value) list.push_back(value_of(item));
      return list;
    } else {
      return object_of(value);
    }
  }

  Json object_ = Json::object();
};

}  // namespace

Json json_of(Report report) { return Writer::object_of(report); }

std::string json_report(const Reports& reports) {
  Reports copy = reports;
  const Json json = copy.size() == 1 ? Writer::object_of(copy.front()) : Writer::object_of(copy);
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace detcheck
