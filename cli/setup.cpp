#include "cli/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "cli/devices.h"
#include "cli/output_files.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/engine/executor.h"
#include "probes/bisect/reproducer.h"

namespace detcheck {
namespace {

int thread_count(const std::string& text) {
  int threads = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), threads);
  if (end != text.data() + text.size() || threads < 1 || threads > kMostThreads) {
    throw Error(
        fmt::format("`threads` must be a whole number from 1 to {}, but is `{}`", kMostThreads, text));
  }
  return threads;
}

void fit_to_ranks(ModelDocument& document, int ranks) {
  const JsonTree* workers = std::as_const(document).json().find("workers");
  if (workers == nullptr || workers->find("count") == nullptr)
    document.set("workers.count", std::to_string(ranks));
  if (const int count = document.to_model().workers.count; count < ranks) {
    throw Error(fmt::format("there are {} ranks, but `workers.count` is only {}", ranks, count));
  }
}

}  // namespace

std::vector<std::string> split_list(const std::string& list) {
  std::vector<std::string> items(1);
  int depth = 0;
  bool quoted = false;
  bool escaped = false;
  for (const char letter : list) {
    if (letter == ',' && depth == 0 && !quoted) {
      items.emplace_back();
      continue;
    }
    items.back() += letter;
    if (letter == '"' && !escaped) quoted = !quoted;
    escaped = quoted && letter == '\\' && !escaped;
    if (!quoted && (letter == '[' || letter == '{')) ++depth;
    if (!quoted && (letter == ']' || letter == '}') && depth > 0) --depth;
  }
  return items;
}

std::vector<Assignment> assignments_of(std::string_view option, const std::vector<std::string>& lists) {
  std::vector<Assignment> assignments;
  for (const std::string& list : lists) {
    for (const std::string& item : split_list(list)) {
      const size_t equals = item.find('=');
      if (equals == 0 || equals == std::string::npos) {
        throw Error(fmt::format("{} takes KEY=VALUE, but got `{}`", option, item));
      }
      assignments.push_back({item.substr(0, equals), item.substr(equals + 1)});
    }
  }
  return assignments;
}

void require_one_target(const Arguments& arguments) {
  if (arguments.files.size() != (arguments.program.empty() ? 1 : 0)) {
    throw Error(fmt::format("give one target: `detcheck {0} model.json` or `detcheck {0} -- python train.py`",
                            arguments.command));
  }
}

ModelDocument read_document(const Arguments& arguments, const std::vector<Assignment>& changes) {
  require_one_target(arguments);
  const std::string& file = arguments.files[0];
  if (file.ends_with(".py")) {
    throw Error(fmt::format("{0} is no model file; to check a script: detcheck {1} -- python {0}", file,
                            arguments.command));
  }
  ModelDocument document = ModelDocument::read(file);
  for (const auto& [key, value] : assignments_of("--set", arguments.set)) document.set(key, value);
  for (const auto& [key, value] : changes) document.set(key, value);
  if (const Cluster* cluster = current_cluster()) fit_to_ranks(document, cluster->size());
  refuse_to_replace_data(arguments, document);
  return document;
}

std::unique_ptr<Target> open_model(ModelDocument document) {
  return make_model_target(std::move(document), [devices = std::make_shared<Devices>()](const Side& side) {
    Cluster* cluster = current_cluster();
    return Device{cluster != nullptr ? cluster->open(side) : devices->backend(side),
                  side.must_repeat() ? KernelFamily::Reference : KernelFamily::Native,
                  is_on_cpu(side) ? nullptr : devices->backend({.threads = side.threads, .isa = side.isa})};
  });
}

void reproduce_findings(const ModelDocument& document, const CheckOptions& options,
                        const std::optional<Side>& other_side, Report& report) {
  if (options.max_runs || std::ranges::none_of(report.findings, is_error)) return;
  Reproducer reproducer(document, open_model, options, other_side);
  add_reproducers(reproducer, report);
}

bool set_on_side(Side& side, const Assignment& assignment) {
  const std::string& key = assignment.key;
  const std::string value = lower_case(assignment.value);
  if (key == "device") {
    check_device_name(value);
    side.device = value;
  } else if (key == "kernels" && !value.starts_with('{')) {
    static const std::map<std::string, KernelFamily> families = {
        {"native", KernelFamily::Native},
        {"deterministic", KernelFamily::Deterministic},
        {"reference", KernelFamily::Reference}};
    if (!families.contains(value)) {
      throw Error(fmt::format("`kernels` must be native, deterministic or reference, but is `{}`", value));
    }
    side.kernels = families.at(value);
  } else if (key == "threads") {
    side.threads = thread_count(value);
  } else if (key == "isa") {
    if (value != "scalar" && value != "avx2" && value != "avx512" && value != "neon") {
      throw Error(fmt::format("`isa` must be scalar, avx2, avx512 or neon, but is `{}`", value));
    }
    side.isa = value;
  } else {
    return false;
  }
  return true;
}

}  // namespace detcheck
