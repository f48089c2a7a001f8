#include "core/scratch_folder.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/error.h"

namespace detcheck {

ScratchFolder::ScratchFolder() {
  std::string name = absolute(std::filesystem::temp_directory_path()) / "detcheck-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw Error(name + ": cannot make this folder: " + std::strerror(errno));
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

}  // namespace detcheck
