#include "core/program/kernel_rules.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace detcheck {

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

}  // namespace detcheck
