#pragma once

#include <algorithm>

#include "core/base/bytes.h"
#include "probes/live/protocol.h"

// The bytes of any record of the protocol, from its layout.
namespace detcheck::protocol {

template <class T, template <class...> class Template>
constexpr bool kIs = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIs<Template<Arguments...>, Template> = true;

// Of a request, or of the settings.
template <class T>
void put(ByteWriter& out, const T& value) {
  if constexpr (Scalar<T>) {
    out.put(static_cast<std::conditional_t<std::is_same_v<T, int>, int64_t, T>>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    out.put(std::ssize(value));
    out.put_raw(value.data(), value.size());
  } else if constexpr (kIs<T, std::optional>) {
    out.put(value.has_value());
    if (value) put(out, *value);
  } else if constexpr (kIs<T, std::variant>) {
    out.put(static_cast<uint8_t>(value.index()));
    std::visit([&](const auto& held) { put(out, held); }, value);
  } else if constexpr (kIs<T, std::pair>) {
    put(out, value.first);
    put(out, value.second);
  } else if constexpr (std::ranges::range<T>) {
    out.put(std::ssize(value));
    for (const auto& item : value) put(out, item);
  } else if constexpr (!std::is_empty_v<T>) {
    std::apply([&](const auto&... fields) { (put(out, fields), ...); }, Layout<T>::of(value));
  }
}

// Reads one message of a process. Throws Error if it is cut short, or names a site that was not sent.
class Decoder {
 public:
  Decoder(std::string_view bytes, const std::vector<const Site*>& sites) : in_(bytes), sites_(sites) {}

  template <class T>
  void take(T& value) {
    if constexpr (Scalar<T>) {
      value = static_cast<T>(in_.take<std::conditional_t<std::is_same_v<T, int>, int64_t, T>>());
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = in_.take_raw(in_.take<uint64_t>());
    } else if constexpr (std::is_same_v<T, const Site*>) {
      const auto number = in_.take<uint64_t>();
      if (number >= sites_.size()) throw Error("an event names a site that was not given");
      value = sites_[number];
    } else if constexpr (kIs<T, std::optional>) {
      if (in_.take<bool>()) take(value.emplace());
    } else if constexpr (kIs<T, std::variant>) {
      take_alternative(value, in_.take<uint8_t>());
    } else if constexpr (kIs<T, std::map>) {
      for (auto left = in_.take<uint64_t>(); left > 0; --left) take(value[taken<std::string>()]);
    } else if constexpr (kIs<T, std::vector>) {
      constexpr uint64_t kMostReserved = 16;  // The count may be damaged.
      auto left = in_.take<uint64_t>();
      value.reserve(std::min(left, kMostReserved));
      for (; left > 0; --left) take(value.emplace_back());
    } else if constexpr (std::ranges::range<T>) {
      for (auto left = in_.take<uint64_t>(); left > 0; --left)
        value.insert(value.end(), taken<typename T::value_type>());
    } else if constexpr (!std::is_empty_v<T>) {
      std::apply([&](auto&... fields) { (take(fields), ...); }, Layout<T>::of(value));
    }
  }

  template <class T>
  T taken() {
    T value{};
    take(value);
    return value;
  }

 private:
  template <size_t Index = 0, class Variant>
  void take_alternative(Variant& value, size_t index) {
    if constexpr (Index == std::variant_size_v<Variant>) {
      throw Error("a record has a code that is not known");
    } else {
      index == Index ? take(value.template emplace<Index>()) : take_alternative<Index + 1>(value, index);
    }
  }

  ByteReader in_;
  const std::vector<const Site*>& sites_;
};

// Cuts the first message off some bytes, if it is there in full.
inline std::optional<std::string_view> take_message(std::string_view& bytes) {
  ByteReader in(bytes);
  const uint64_t size = bytes.size() >= sizeof size ? in.take<uint64_t>() : UINT64_MAX;
  if (size == UINT64_MAX || bytes.size() - sizeof size < size) return std::nullopt;
  bytes.remove_prefix(sizeof size + size);
  return in.take_raw(size);
}

}  // namespace detcheck::protocol
