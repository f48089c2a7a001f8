// Prints the protocol's version and its layout, for test_protocol.py.
#include <iostream>

#include "probes/live/codec.h"

namespace detcheck::protocol {
namespace {

template <class T>
std::string layout_of();

template <class... Alternatives>
std::string alternatives_of(const std::variant<Alternatives...>* /*variant*/) {
  return ((layout_of<Alternatives>() + "|") + ...);
}

template <class... Fields>
std::string fields_of(const std::tuple<Fields&...>& /*fields*/) {
  return ((layout_of<Fields>() + " ") + ...);
}

template <class T>
std::string layout_of() {
  using std::string_literals::operator""s;
  if constexpr (std::is_same_v<T, int> || std::is_same_v<T, int64_t> || std::is_same_v<T, const Site*>) {
    return "int";
  } else if constexpr (std::is_enum_v<T> && sizeof(T) == 1) {
    return "enum";
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return "unsigned";
  } else if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else if constexpr (std::is_same_v<T, double>) {
    return "float";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "text";
  } else if constexpr (kIs<T, std::optional>) {
    return layout_of<typename T::value_type>() + "?";
  } else if constexpr (kIs<T, std::variant>) {
    return "<"s + alternatives_of(static_cast<T*>(nullptr)) + ">";
  } else if constexpr (kIs<T, std::map>) {
    return "dict";
  } else if constexpr (std::ranges::range<T>) {
    return layout_of<typename T::value_type>() + "[]";
  } else if constexpr (std::is_empty_v<T>) {
    return "{: }";
  } else {
    T record{};
    return "{"s + std::string(Layout<T>::kFields) + ": " + fields_of(Layout<T>::of(record)) + "}";
  }
}

}  // namespace
}  // namespace detcheck::protocol

int main() {
  using namespace detcheck::protocol;  // NOLINT(google-build-using-namespace)
  std::cout << kVersion << '\n'
            << layout_of<Start>() << '\n'
            << layout_of<Message>() << '\n'
            << layout_of<Request>() << '\n';
}
