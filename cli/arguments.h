#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace detcheck {

// The command line as it was typed, with each value's form checked.
struct Arguments {
  std::vector<std::string> words;
  std::string command;
  std::vector<std::string> files;    // Models, traces or reports.
  std::vector<std::string> program;  // What follows "--".

  std::string device;
  std::string kernels;
  std::optional<int> threads;
  std::string isa;
  int runs = 2;
  std::vector<std::string> set;

  std::optional<int64_t> steps;
  int64_t from_step = 0;
  std::string only;
  bool no_verify = false;
  bool no_provoke = false;
  std::optional<int> max_runs;
  std::string before_each;
  bool in_place = false;
  bool show_output = false;
  std::optional<double> timeout;
  std::string allow;

  std::vector<std::string> against;
  bool bitwise = false;
  std::string baseline;

  std::string pin;
  std::vector<std::string> vary;

  std::optional<int64_t> at;
  std::string resumed;
  std::string reference;
  std::string map;
  bool stop = false;
  int64_t capsule_size = int64_t{2} << 30U;
  std::string python = "python3";

  std::string import_to;
  std::vector<std::string> import_options;  // As NAME=VALUE, for the Python importer.

  std::string probe = "gradients";
  std::string trace;
  std::string save;

  std::string json;
  std::string html;
  std::string junit;
  std::string markdown;
  std::string out = "detcheck-out";
  std::string fail_on;
};

constexpr int kMostThreads = 1024;

// Nothing if help, the version or the completion script was asked for, and has been printed. Throws Error for
// a usage error.
std::optional<Arguments> parse_arguments(std::span<const std::string> words);

}  // namespace detcheck
