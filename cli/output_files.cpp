#include "cli/output_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <regex>

#include "core/base/error.h"
#include "core/base/write_file.h"
#include "core/model/document.h"
#include "core/tensor/checkpoint.h"
#include "probes/trace/trace_file.h"
#include "probes/trace/trace_folder.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

struct OutputFile {
  std::string path;
  std::string_view option;
  std::string_view kind;
  std::function<bool(const fs::path&)> is_of_its_kind;
};

auto begins_as(const char* pattern) {
  return [pattern](const fs::path& path) {
    std::string start(1024, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    return std::regex_search(start, std::regex(pattern));
  };
}

bool is_own_checkpoint(const fs::path& path) {
  try {
    return open_checkpoint(path).step.has_value();
  } catch (const Error&) {
    return false;
  }
}

OutputFile json_output(const Arguments& arguments) {
  if (arguments.command == "ops")
    return {arguments.json, "--json", "list of ops", begins_as(R"(^\{"format": \d+, "ops": )")};
  if (arguments.command == "selftest")
    return {arguments.json, "--json", "result of `selftest`", begins_as(R"(^\{"format": \d+, "numerics": )")};
  return {arguments.json, "--json", "JSON report",
          begins_as(R"x(^\{\s*"format":\s*\d+,\s*"(command|verdict)":)x")};
}

std::vector<OutputFile> outputs_of(const Arguments& arguments) {
  std::vector<OutputFile> outputs = {
      json_output(arguments),
      {arguments.html, "--html", "HTML report",
       begins_as(R"(^<!doctype html>[^]*<title>(pass|fail|inconclusive): )")},
      {arguments.junit, "--junit", "JUnit report", begins_as(R"(^<\?xml.*\s*<testsuites name="detcheck")")},
      {arguments.markdown, "--markdown", "Markdown report",
       begins_as(R"(^##? \S+ detcheck (pass|fail|inconclusive): )")},
      {names_folder(arguments.trace) ? "" : arguments.trace, "--trace", "trace", is_trace},
      {arguments.save, "--save", "checkpoint", is_own_checkpoint}};
  std::erase_if(outputs, [](const OutputFile& output) { return output.path.empty(); });
  return outputs;
}

// It may not exist yet.
fs::path resolved(const std::string& path) {
  std::error_code missing;
  return path.empty() ? fs::path() : fs::weakly_canonical(fs::absolute(path), missing);
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code missing;
  return a == b || (!resolved(a).empty() && resolved(a) == resolved(b)) || fs::equivalent(a, b, missing);
}

[[noreturn]] void refuse_as_taken(const std::string& output) {
  throw Error(fmt::format("{}: cannot write it: this command uses it for something else", output));
}

void require_replaceable(const OutputFile& output, const std::vector<std::string>& inputs) {
  if (!would_replace_content(output.path)) return;
  for (const std::string& input : inputs) {
    const auto is_input = [&](const fs::path& folder) { return is_same_file(folder, input); };
    for (fs::path folder = resolved(output.path); folder.has_relative_path();) {
      if (is_input(folder = folder.parent_path()))
        throw Error(
            fmt::format("{}: cannot write it: it is in {}, which is being compared", output.path, input));
    }
  }
  if (!output.is_of_its_kind(output.path)) {
    throw Error(fmt::format(
        "{}: {} would replace it, and it is no {} of detcheck's; name another file, or remove this one",
        output.path, output.option, output.kind));
  }
}

}  // namespace

void require_safe_outputs(const Arguments& arguments) {
  std::vector<std::string> taken = arguments.files;
  taken.insert(taken.end(), {arguments.allow, arguments.baseline, arguments.map});
  taken.insert(taken.end(), arguments.program.begin(), arguments.program.end());
  for (const OutputFile& output : outputs_of(arguments)) {
    if (std::ranges::any_of(taken,
                            [&](const std::string& other) { return is_same_file(other, output.path); }))
      refuse_as_taken(output.path);
    require_writable(output.path);
    require_replaceable(output, arguments.command == "diff" ? arguments.files : std::vector<std::string>());
    taken.push_back(output.path);
  }
  if (names_folder(arguments.trace)) {
    require_writable_folder(arguments.trace);
    for (const fs::path& trace : traces_in(arguments.trace)) {
      require_replaceable({trace, "--trace", "trace", is_trace}, {});
    }
  }
  std::error_code ignored;
  if (fs::is_regular_file(arguments.out, ignored)) {
    throw Error(fmt::format("{}: --out must be a folder", arguments.out));
  }
  if (arguments.command != "run" && arguments.command != "bisect") return;
  try {
    require_writable_folder(arguments.out);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; --out names another folder for fixed models and reproducers", error.what()));
  }
}

void refuse_to_replace_data(const Arguments& arguments, const ModelDocument& document) {
  for (const OutputFile& output : outputs_of(arguments)) {
    if (document.reads_from(output.path)) refuse_as_taken(output.path);
  }
}

}  // namespace detcheck
