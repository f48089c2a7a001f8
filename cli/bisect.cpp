#include "probes/bisect/bisect.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/check.h"
#include "cli/commands.h"
#include "cli/setup.h"
#include "core/base/error.h"

namespace detcheck {
namespace {

struct Setting {
  std::string key;
  std::array<std::string, 2> values;  // The good one, then the bad.
};

std::vector<Setting> settings_of(const Arguments& arguments) {
  std::vector<Setting> settings;
  for (const std::string& text : arguments.vary) {
    const size_t equals = text.find('=');
    const std::vector<std::string> values = split_list(text.substr(equals + 1));
    if (equals == 0 || equals == std::string::npos || values.size() != 2) {
      throw Error(fmt::format("--vary takes KEY=GOOD,BAD, but got `{}`", text));
    }
    const std::string key = text.substr(0, equals);
    if (std::ranges::count(settings, key, &Setting::key) > 0)
      throw Error(fmt::format("--vary has `{}` twice", key));
    settings.push_back({key, {values[0], values[1]}});
  }
  return settings;
}

// In one pass, so that a value which holds braces stays as it is.
std::string filled_in(const std::string& word, const std::vector<Assignment>& values) {
  std::string filled;
  for (size_t at = 0; at < word.size();) {
    const auto value = std::ranges::find_if(values, [&](const Assignment& assignment) {
      return std::string_view(word).substr(at).starts_with("{" + assignment.key + "}");
    });
    filled += value != values.end() ? value->value : word.substr(at, 1);
    at += value != values.end() ? value->key.size() + 2 : 1;
  }
  return filled;
}

Configuration configured(Check& check, Arguments arguments, CheckOptions options,
                         const std::vector<Assignment>& values) {
  std::vector<Assignment> changes;
  for (const Assignment& value : values) {
    const bool is_in_command = std::ranges::any_of(arguments.program, [&](const std::string& word) {
      return word.find("{" + value.key + "}") != std::string::npos;
    });
    if (is_in_command || set_on_side(options.settings.side, value)) continue;
    if (!arguments.program.empty())
      throw Error(fmt::format("--vary: the command has no `{{{}}}`", value.key));
    changes.push_back(value);
  }
  for (std::string& word : arguments.program) word = filled_in(word, values);
  return {check.open_target(arguments, changes), std::move(options)};
}

Report vary(Check& check, const Arguments& arguments, const CheckOptions& options) {
  const std::vector<Setting> settings = settings_of(arguments);
  std::vector<std::string> keys(settings.size());
  std::ranges::transform(settings, keys.begin(), &Setting::key);
  const auto values_of = [&](const std::vector<bool>& is_bad) {
    std::vector<Assignment> values;
    for (size_t i = 0; i < settings.size(); ++i)
      values.push_back({keys[i], settings[i].values[is_bad[i] ? 1 : 0]});
    return values;
  };
  Report report = fewest_settings(keys, [&](const std::vector<bool>& is_bad) {
    return configured(check, arguments, options, values_of(is_bad));
  });
  if (!arguments.program.empty() || report.minimal.empty()) return report;

  CheckOptions failing = options;
  std::vector<Assignment> changes;
  for (const Setting& setting : settings) {
    const Assignment value{setting.key, setting.values[std::ranges::count(report.minimal, setting.key)]};
    if (!set_on_side(failing.settings.side, value)) changes.push_back(value);
  }
  reproduce_findings(read_document(arguments, changes), failing, std::nullopt, report);
  return report;
}

Report pin(const Arguments& arguments, const CheckOptions& options) {
  const ModelDocument document = read_document(arguments);
  const size_t equals = arguments.pin.find('=');
  const std::string key = arguments.pin.substr(0, equals);
  if (key == "device" && (arguments.device.empty() || arguments.device == "cpu")) {
    throw Error("--pin device=cpu moves nodes off a GPU, so it needs --device cuda");
  }
  Report report = fewest_pins(document, open_model, options, key, arguments.pin.substr(equals + 1));
  reproduce_findings(document, options, std::nullopt, report);
  return report;
}

}  // namespace

int bisect_command(const Arguments& arguments) {
  Check check(arguments);
  if (!arguments.program.empty() && arguments.vary.empty()) {
    throw Error(
        "a program is bisected by its settings: give --vary KEY=GOOD,BAD, and `{KEY}` in the command");
  }
  if (arguments.max_runs) throw Error("`bisect` takes no --max-runs; --steps shortens each trial");
  const CheckOptions options = check.options_of(arguments);
  return check.conclude([&] {
    return !arguments.vary.empty()  ? vary(check, arguments, options)
           : !arguments.pin.empty() ? pin(arguments, options)
                                    : shrink_model(read_document(arguments), open_model, options);
  });
}

}  // namespace detcheck
