#include "cli/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace detcheck {

std::string completion_script(const std::vector<Completion>& completions) {
  std::string cases;
  for (const auto& [after, words] : completions)
    cases += fmt::format("    '{}') words='{}' ;;\n", after, fmt::join(words, " "));
  return R"script(_detcheck() {
  local word=${COMP_WORDS[COMP_CWORD]} after words= at
  COMPREPLY=()
  for ((at = 1; at < COMP_CWORD; at++)); do
    [[ ${COMP_WORDS[at]} == -- ]] || continue
    ((at + 1 < COMP_CWORD)) || COMPREPLY=($(compgen -c -- "$word"))
    return 0
  done
  if ((COMP_CWORD == 1)); then
    after=
  elif [[ $word == -* ]]; then
    after=${COMP_WORDS[1]}
  else
    after="${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD - 1]}"
  fi
  case $after in
)script" +
         cases +
         R"script(  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}
if [[ -n ${ZSH_VERSION:-} ]]; then autoload -U +X bashcompinit && bashcompinit; fi
complete -o default -F _detcheck detcheck
)script";
}

}  // namespace detcheck
