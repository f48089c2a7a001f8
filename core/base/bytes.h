#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/base/error.h"

// Little-endian fields with no padding. Texts and lists follow a 32-bit count.
namespace detcheck {

static_assert(std::endian::native == std::endian::little);

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class ByteWriter {
 public:
  template <Scalar... T>
  void put(T... values) {
    size_t at = bytes_.size();
    bytes_.resize(at + (sizeof(T) + ...));
    ((std::memcpy(&bytes_[at], &values, sizeof(T)), at += sizeof(T)), ...);
  }
  void put_raw(const void* data, size_t size) { bytes_.append(static_cast<const char*>(data), size); }
  void put_numbers(const std::vector<int64_t>& numbers) {
    put(static_cast<uint32_t>(numbers.size()));
    put_raw(numbers.data(), numbers.size() * sizeof(int64_t));
  }
  void put_text(std::string_view text) {
    put(static_cast<uint32_t>(text.size()));
    bytes_ += text;
  }
  void put_texts(const auto& texts) {
    put(static_cast<uint32_t>(texts.size()));
    for (const std::string& text : texts) put_text(text);
  }

  const std::string& bytes() const { return bytes_; }
  void clear() { bytes_.clear(); }

 private:
  std::string bytes_;
};

// Throws Error rather than read past the end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes = {}) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  std::string_view take_raw(size_t size) {
    if (size > rest_.size()) end_early();
    const std::string_view taken(rest_.data(), size);
    rest_.remove_prefix(size);
    return taken;
  }
  template <Scalar T>
  T take() {
    T value;
    std::memcpy(&value, take_raw(sizeof(T)).data(), sizeof(T));
    return value;
  }
  template <class Enum>
  Enum take_enum(Enum last) {
    const auto value = take<Enum>();
    if (value > last) throw Error("a record has a code that is not known");
    return value;
  }
  // Of things that take at least a byte each, so that a bad count cannot exhaust memory.
  size_t take_count() {
    const auto count = take<uint32_t>();
    if (count > rest_.size()) end_early();
    return count;
  }
  void take_numbers(std::vector<int64_t>& numbers) {
    numbers.resize(take_count());
    for (int64_t& number : numbers) number = take<int64_t>();
  }
  std::string_view take_text() { return take_raw(take_count()); }
  std::vector<std::string> take_texts() {
    std::vector<std::string> texts(take_count());
    for (std::string& text : texts) text = take_text();
    return texts;
  }

 private:
  [[noreturn, gnu::noinline, gnu::cold]] static void end_early() { throw Error("a record ends early"); }

  std::string_view rest_;
};

}  // namespace detcheck
