#pragma once

#include <string>
#include <vector>

namespace detcheck {

// What may follow these words.
struct Completion {
  std::string after;  // Nothing, a command, or a command and an option.
  std::vector<std::string> words;
};

// For bash and zsh. Where there is no completion, the shell offers files.
std::string completion_script(const std::vector<Completion>& completions);

}  // namespace detcheck
