#pragma once

#include <string>

#include "core/base/json_tree.h"

namespace detcheck {

// Changes to a model file's JSON. What they add has the line kLineOfSet.

// A member of an object, added as null if it is missing. A null `object` becomes an empty one first.
// Throws Error if `object` is anything else.
JsonTree& member_of(JsonTree& object, const std::string& key);

// The item of an array that has this `name`, or null.
JsonTree* item_named(JsonTree& array, const std::string& name);

// As ModelDocument::set. Throws Error with the cause alone.
void set_value(JsonTree& root, const std::string& key, const std::string& value);

}  // namespace detcheck
