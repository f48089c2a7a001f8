#include "core/model/edit.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/base/text.h"
#include "core/model/location.h"

namespace detcheck {
namespace {

std::vector<std::string> split_key(const std::string& key) {
  const bool is_pointer = key.starts_with('/');
  std::vector<std::string> parts(1);
  for (size_t at = is_pointer ? 1 : 0; at < key.size(); ++at) {
    if (key[at] == (is_pointer ? '/' : '.')) {
      parts.emplace_back();
    } else if (is_pointer && key[at] == '~') {
      ++at;
      if (key[at] != '0' && key[at] != '1') throw Error("in a JSON Pointer, write ~0 for ~ and ~1 for /");
      parts.back() += key[at] == '0' ? '~' : '/';
    } else {
      parts.back() += key[at];
    }
  }
  if (std::ranges::any_of(parts, &std::string::empty)) throw Error("the key has an empty part");
  if (parts.size() > JsonTree::kDeepestNesting) {
    throw Error(fmt::format("the key has more than {} parts", JsonTree::kDeepestNesting));
  }
  return parts;
}

void forget_lines(JsonTree& tree) {
  tree.line = kLineOfSet;
  if (auto* items = tree.as<JsonTree::Array>()) std::ranges::for_each(*items, forget_lines);
  if (auto* members = tree.as<JsonTree::Object>()) {
    std::ranges::for_each(*members, forget_lines, &JsonTree::Member::value);
  }
}

JsonTree json_or_string(const std::string& text) {
  try {
    JsonTree tree = parse_json(text);
    forget_lines(tree);
    return tree;
  } catch (const JsonSyntaxError&) {
    return {text, kLineOfSet};
  }
}

const std::string* name_of(const JsonTree& item) {
  const JsonTree* name = item.find("name");
  return name != nullptr ? name->as<std::string>() : nullptr;
}

// By position, by a node's name, or "-" for a new last item.
JsonTree& item_of(JsonTree& array, const std::string& part) {
  auto& items = std::get<JsonTree::Array>(array.value);
  if (part == "-") return items.emplace_back(JsonTree{.line = kLineOfSet});
  size_t position = 0;
  const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), position);
  if (error == std::errc{} && end == part.data() + part.size()) {
    if (position < items.size()) return items[position];
    throw Error(fmt::format("there is no item {}; the array has {}, counted from 0", position,
                            counted(std::ssize(items), "item")));
  }
  if (JsonTree* item = item_named(array, part)) return *item;
  std::vector<std::string> names;
  for (const JsonTree& item : items) {
    if (const std::string* name = name_of(item)) names.push_back(*name);
  }
  throw Error(fmt::format("the array has no item `{}`{}", part, suggest_nearest(part, names)));
}

}  // namespace

JsonTree& member_of(JsonTree& object, const std::string& key) {
  if (JsonTree* found = object.find(key)) return *found;
  if (object.as<std::monostate>() != nullptr) object = {JsonTree::Object{}, kLineOfSet};
  auto* members = object.as<JsonTree::Object>();
  if (members == nullptr) {
    throw Error(fmt::format("cannot put `{}` inside {:.48}, which is no object", key, to_json(object)));
  }
  members->push_back({key, {.line = kLineOfSet}});
  return members->back().value;
}

JsonTree* item_named(JsonTree& array, const std::string& name) {
  auto* items = array.as<JsonTree::Array>();
  if (items == nullptr) return nullptr;
  const auto found = std::ranges::find_if(*items, [&](const JsonTree& item) {
    const std::string* item_name = name_of(item);
    return item_name != nullptr && *item_name == name;
  });
  return found != items->end() ? &*found : nullptr;
}

void set_value(JsonTree& root, const std::string& key, const std::string& value) {
  JsonTree* place = &root;
  for (const std::string& part : split_key(key)) {
    place = place->as<JsonTree::Array>() != nullptr ? &item_of(*place, part) : &member_of(*place, part);
  }
  *place = json_or_string(value);
}

}  // namespace detcheck
