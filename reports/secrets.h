#pragma once

#include <set>
#include <string>

#include "core/report/report.h"

namespace detcheck {

// Finds tokens, keys, passwords and the credentials in URLs, and writes *** in their place.
class Secrets {
 public:
  // Takes note of the values of options that look like secrets. The line is in shell words.
  void add_command_line(const std::string& line);
  // An entry is NAME=VALUE, and the list ends with null.
  void add_environment(const char* const* entries);

  // For what a program or a shell printed.
  std::string masked(std::string text) const;
  void mask(Report& report) const;

 private:
  std::string without_values(std::string text, size_t shortest) const;

  std::set<std::string> values_;
};

}  // namespace detcheck
