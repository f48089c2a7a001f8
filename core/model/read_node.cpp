#include <fmt/format.h>

#include "core/model/attributes.h"
#include "core/model/readers.h"

namespace detcheck {
namespace {

Operand read_operand(const Field& field) {
  if (field.as_number() || field.is<bool>() || field.is<JsonTree::Array>()) {
    return {.literal = read_literal(field)};
  }
  if (!field.is<std::string>()) field.fail_expecting(R"(a name, a number, an array, or "" to skip one)");
  return {.name = field.text()};
}

Attribute read_attribute(const Field& field) {
  if (field.is_null()) return {};
  if (field.is<bool>()) return int64_t{field.boolean() ? 1 : 0};
  if (field.is<int64_t>()) return field.whole();
  if (field.as_number()) return field.real();
  if (field.is<std::string>()) return field.text();
  if (!field.is<JsonTree::Array>()) field.fail_expecting("a number, a string or an array of whole numbers");
  std::vector<int64_t> list;
  for (const Field& item : field.items()) list.push_back(item.whole());
  return list;
}

std::vector<std::string> read_outputs(const Field& field) {
  std::vector<std::string> outputs;
  for (const Field& output : field.items()) outputs.push_back(output.text());
  if (outputs.empty()) field.fail_expecting("at least one name");
  return outputs;
}

}  // namespace

KernelFamily read_kernel_family(const Field& field) {
  return field.choice("kernel", {"reference", "native"}) == 0 ? KernelFamily::Reference
                                                              : KernelFamily::Native;
}

Node read_node(const Field& declaration) {
  static const Field::Names keys = {"name", "op",     "inputs", "attributes", "outputs",   "source",
                                    "note", "kernel", "when",   "device",     "precision", "allow_nonfinite"};
  const std::optional<Field> name = declaration.find("name");
  const Field field = declaration.about(name ? fmt::format("node `{}`", name->name()) : "a node");
  field.allow_keys(keys);

  Node node{.name = field.required("name").name(),
            .line = field.line(),
            .op = op_name_for(field.required("op").name())};
  for (const Field& input : field.required("inputs").items()) node.inputs.push_back(read_operand(input));
  const std::optional<Field> outputs = field.find("outputs");
  node.outputs = outputs ? read_outputs(*outputs) : std::vector{node.name};
  if (const auto attributes = field.find_set("attributes")) {
    for (const Field& attribute : attributes->members()) {
      node.attributes.emplace(attribute.key(), read_attribute(attribute));
    }
  }
  const std::optional<Field> source = field.find_set("source");
  node.source = source ? source->text() : location(field.path().filename(), node.line);
  if (const auto note = field.find_set("note")) node.note = note->text();
  if (const auto kernel = field.find_set("kernel")) node.kernel = read_kernel_family(*kernel);
  if (const auto allow = field.find("allow_nonfinite")) node.allow_nonfinite = allow->boolean();
  if (const auto when = field.find_set("when")) node.when = when->name();
  if (const auto device = field.find_set("device")) node.on_host = device->choice("device", {"cpu"}) == 0;
  if (const auto precision = field.find_set("precision")) node.precision = read_precision(*precision);
  return node;
}

}  // namespace detcheck
