#include "reports/printable.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <nlohmann/json.hpp>

namespace detcheck {
namespace {

// As a saved report holds it: with U+FFFD for what is no UTF-8.
std::string repaired(std::string_view text) {
  using nlohmann::json;
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

// Controls, what ends a line or turns its direction, and the two that XML forbids.
bool is_unsafe(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = repaired(text);
  std::string shown;
  for (size_t at = 0, size = 0; at < valid.size(); at += size) {
    const auto lead = static_cast<unsigned char>(valid[at]);
    size = std::max(1, std::countl_one(lead));
    uint32_t code = size == 1 ? lead : lead & (0x7fU >> size);
    for (size_t i = 1; i < size; ++i) code = code << 6U | (static_cast<unsigned char>(valid[at + i]) & 0x3fU);
    if (!is_unsafe(code)) {
      shown.append(valid, at, size);
    } else {
      shown += size == 1 ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
    }
  }
  return shown;
}

std::string markup_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&quot;"};
    const size_t special = std::string_view("&<>\"").find(letter);
    if (special < kEntities.size()) {
      escaped += kEntities[special];
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::vector<std::string_view> split_at_names(std::string_view sentence) {
  if (std::ranges::count(sentence, '`') % 2 != 0 || sentence.find("``") != std::string_view::npos)
    return {sentence};
  std::vector<std::string_view> parts;
  for (size_t at = 0; at <= sentence.size();) {
    parts.push_back(sentence.substr(at, sentence.find('`', at) - at));
    at += parts.back().size() + 1;
  }
  return parts;
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_-+=./:,@%").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

}  // namespace detcheck
