#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/tensor/tensor.h"

namespace detcheck {

// An empty folder that is the working directory while this lives, so that messages have short paths.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "detcheck-test-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    folder_ = name;
    std::filesystem::current_path(folder_);
  }
  ~Scratch() {
    std::filesystem::current_path(previous_);
    std::filesystem::remove_all(folder_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  void write(const std::filesystem::path& name, const std::string& bytes) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
  }

 private:
  std::filesystem::path previous_ = std::filesystem::current_path();
  std::filesystem::path folder_;
};

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

// "float32 [2] 1.5 nan": all that a test needs to compare, in a form that prints well.
inline std::string text_of(const Tensor& tensor) {
  std::ostringstream text;
  text.precision(17);
  text << name_of(tensor.dtype()) << ' ' << to_string(tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.dtype() == DType::Int64) {
      text << ' ' << tensor.data<int64_t>()[i];
    } else {
      text << ' ' << tensor.at(i);
    }
  }
  return text.str();
}

}  // namespace detcheck
