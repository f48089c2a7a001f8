#include "core/program/node_rules.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace detcheck {
namespace {

DType working_type(Precision precision, const OpDef& op) {
  if (precision == Precision::Float64) return DType::Float64;
  if (precision == Precision::Float32 || !op.is_product) return DType::Float32;
  return precision == Precision::MixedFloat16 ? DType::Float16 : DType::BFloat16;
}

}  // namespace

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::optional<KernelFamily> KernelRules::choose(const std::string& lowered, const std::string& node,
                                                std::optional<KernelFamily> own) {
  if (model_->kernels.empty()) return own;
  names_.insert({lowered, node});
  std::optional<KernelFamily> by_node;
  std::optional<KernelFamily> by_glob;
  for (const KernelRule& rule : model_->kernels) {
    if (rule.pattern == node) {
      by_node = rule.family;
    } else if (rule.pattern == lowered) {
      return rule.family;
    } else if (matches(rule.pattern, lowered) || matches(rule.pattern, node)) {
      by_glob = rule.family;
    }
  }
  if (own) return own;
  return by_node ? by_node : by_glob;
}

void KernelRules::check_all_matched() const {
  for (const KernelRule& rule : model_->kernels) {
    if (std::ranges::any_of(names_, [&](const std::string& name) { return matches(rule.pattern, name); }))
      continue;
    throw Error(fmt::format("{}: `kernels`: `{}` matches no node{}", location(model_->path, rule.line),
                            rule.pattern, suggest_nearest(rule.pattern, {names_.begin(), names_.end()})));
  }
}

std::vector<Value> apply_in_precision(Builder& builder, const Node& node, const OpDef& op,
                                      std::vector<Value> inputs, Attributes attributes) {
  const Precision model_precision = builder.model().precision;
  const DType held = held_type(model_precision, DType::Float32);
  const DType working = working_type(node.precision.value_or(model_precision), op);
  // These two say for themselves what type their result has.
  const bool keeps_types = op.name == "Cast" || op.name == "Assign";
  if (op.name == "Cast") {
    auto& target = std::get<std::string>(attributes.at("to"));
    target = name_of(held_type(model_precision, *dtype_named(target)));
  }
  bool converted = false;
  for (size_t i = 0; i < inputs.size() && !keeps_types; ++i) {
    if (!inputs[i] || op.input(i).role != Role::Data || inputs[i].dtype != held) continue;
    inputs[i] = cast(inputs[i], working);
    converted = true;
  }
  std::vector<Value> results = builder.apply(op, std::move(inputs), std::move(attributes));
  for (Value& result : results) {
    if (result)
      result = cast(result,
                    converted && result.dtype == working ? held : held_type(model_precision, result.dtype));
  }
  return results;
}

}  // namespace detcheck
