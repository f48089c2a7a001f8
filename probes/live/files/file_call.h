#pragma once

#include <fcntl.h>
#include <linux/limits.h>

#include <array>
#include <cstdint>

namespace detcheck {

// A call by which a program is about to make, write, move or remove a file. The program waits for the reply.
struct FileCall {
  enum class Kind : uint8_t {
    Open,    // `number` holds its flags.
    Create,  // A folder, a link or a node. `number` is 1 if it has just been made.
    Truncate,
    Remove,
    RemoveFolder,
    Rename,  // `number` holds its flags.
  };

  // As the *at calls take it. An empty name stands for the descriptor's own file.
  struct Path {
    int descriptor = AT_FDCWD;
    std::array<char, PATH_MAX> name{};
  };

  Kind kind = Kind::Open;
  int process = 0;
  int64_t number = 0;  // For Truncate, the new length.
  Path path;
  Path new_path;
};

// The reply that lets the call go on. Any other is its result: 0, or an errno.
constexpr int kLetThrough = -1;

// Opening a file with any of these flags is a FileCall.
constexpr int kWritingFlags = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;

// Names the socket at which the preloaded library sends its calls.
constexpr const char* kFileSocketVariable = "DETCHECK_FILE_SOCKET";

}  // namespace detcheck
