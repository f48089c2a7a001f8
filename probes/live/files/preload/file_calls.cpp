// Where seccomp is refused, this library is preloaded into the program. It shows detcheck each file call that
// goes through the C library. It needs no C++ runtime.
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "probes/live/files/file_call.h"

namespace {

using detcheck::FileCall;
using detcheck::kLetThrough;
using enum FileCall::Kind;

int ask(FileCall::Kind kind, int folder, const char* name, int64_t number = 0, int new_folder = AT_FDCWD,
        const char* new_name = "") {
  const char* socket_path = std::getenv(detcheck::kFileSocketVariable);
  if (socket_path == nullptr || (kind == Open && (number & detcheck::kWritingFlags) == 0)) return kLetThrough;
  FileCall call{kind, getpid(), number, {folder}, {new_folder}};
  std::strncpy(call.path.name.data(), name, PATH_MAX - 1);
  std::strncpy(call.new_path.name.data(), new_name, PATH_MAX - 1);
  sockaddr_un address{AF_UNIX};
  std::strncpy(address.sun_path, socket_path, sizeof address.sun_path - 1);

  const int old_errno = errno;
  const int guard = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  // If detcheck has been killed, nothing can be set aside, so nothing may be destroyed.
  int reply = EIO;
  if (TEMP_FAILURE_RETRY(connect(guard, reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0) {
    if (errno != ECONNREFUSED) reply = kLetThrough;
  } else if (TEMP_FAILURE_RETRY(send(guard, &call, sizeof call, MSG_NOSIGNAL)) > 0) {
    TEMP_FAILURE_RETRY(recv(guard, &reply, sizeof reply, 0));
  }
  close(guard);
  errno = old_errno;
  return reply;
}

template <class Result, class... Arguments>
Result call_original(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

template <class... Arguments>
int finish(int reply, const char* name, Arguments... arguments) {
  if (reply == kLetThrough) return call_original<int>(name, arguments...);
  if (reply != 0) errno = reply;
  return reply == 0 ? 0 : -1;
}

template <class... Stream>
FILE* open_stream(const char* name, const char* path, const char* mode, Stream... stream) {
  int flags = std::strchr(mode, '+') != nullptr ? O_RDWR : O_RDONLY;
  if (*mode != 'r') flags = O_WRONLY | O_CREAT | (*mode == 'a' ? O_APPEND : O_TRUNC);
  if (std::strchr(mode, 'x') != nullptr) flags |= O_EXCL;
  const int reply = path != nullptr ? ask(Open, AT_FDCWD, path, flags) : kLetThrough;
  if (reply == kLetThrough) return call_original<FILE*>(name, path, mode, stream...);
  errno = reply;
  return nullptr;
}

FileCall::Kind removal_of(const char* path) {
  struct stat status {};
  return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) ? RemoveFolder : Remove;
}

int note_temporary(int descriptor, const char* path) {
  if (descriptor >= 0) ask(Create, AT_FDCWD, path, 1);
  return descriptor;
}

}  // namespace

#define WRAP(name, parameters, question, ...) \
  int name parameters { return finish(ask question, #name, __VA_ARGS__); }

#define WRAP_OPEN(name, parameters, folder, ...)                             \
  int name parameters {                                                      \
    va_list rest;                                                            \
    va_start(rest, flags);                                                   \
    const auto mode = va_arg(rest, mode_t);                                  \
    va_end(rest);                                                            \
    return finish(ask(Open, folder, path, flags), #name, __VA_ARGS__, mode); \
  }

// Each of these has a second name for large files.
#define WRAP_WITH_SUFFIX(suffix)                                                                             \
  WRAP_OPEN(open##suffix, (const char* path, int flags, ...), AT_FDCWD, path, flags)                         \
  WRAP_OPEN(openat##suffix, (int folder, const char* path, int flags, ...), folder, folder, path, flags)     \
  WRAP(__open##suffix##_2, (const char* path, int flags), (Open, AT_FDCWD, path, flags), path, flags)        \
  WRAP(creat##suffix, (const char* path, mode_t mode), (Open, AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC), \
       path, mode)                                                                                           \
  WRAP(truncate##suffix, (const char* path, off_t size), (Truncate, AT_FDCWD, path, size), path, size)       \
  WRAP(ftruncate##suffix, (int file, off_t size), (Truncate, file, "", size), file, size)                    \
  FILE* fopen##suffix(const char* path, const char* mode) {                                                  \
    return open_stream("fopen" #suffix, path, mode);                                                         \
  }                                                                                                          \
  FILE* freopen##suffix(const char* path, const char* mode, FILE* stream) {                                  \
    return open_stream("freopen" #suffix, path, mode, stream);                                               \
  }                                                                                                          \
  int mkstemp##suffix(char* path) { return note_temporary(call_original<int>("mkstemp", path), path); }      \
  int mkostemp##suffix(char* path, int flags) {                                                              \
    return note_temporary(call_original<int>("mkostemp", path, flags), path);                                \
  }

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(readability-identifier-naming)
WRAP_WITH_SUFFIX()
WRAP_WITH_SUFFIX(64)
// NOLINTEND(readability-identifier-naming)
WRAP(mkdir, (const char* path, mode_t mode), (Create, AT_FDCWD, path), path, mode)
WRAP(mkdirat, (int folder, const char* path, mode_t mode), (Create, folder, path), folder, path, mode)
WRAP(symlink, (const char* target, const char* path), (Create, AT_FDCWD, path), target, path)
WRAP(symlinkat, (const char* target, int folder, const char* path), (Create, folder, path), target, folder,
     path)
WRAP(link, (const char* target, const char* path), (Create, AT_FDCWD, path), target, path)
WRAP(linkat, (int from, const char* target, int folder, const char* path, int flags), (Create, folder, path),
     from, target, folder, path, flags)
WRAP(unlink, (const char* path), (Remove, AT_FDCWD, path), path)
WRAP(unlinkat, (int folder, const char* path, int flags),
     ((flags & AT_REMOVEDIR) != 0 ? RemoveFolder : Remove, folder, path), folder, path, flags)
WRAP(rmdir, (const char* path), (RemoveFolder, AT_FDCWD, path), path)
WRAP(remove, (const char* path), (removal_of(path), AT_FDCWD, path), path)
WRAP(rename, (const char* path, const char* to), (Rename, AT_FDCWD, path, 0, AT_FDCWD, to), path, to)
WRAP(renameat, (int folder, const char* path, int to_folder, const char* to),
     (Rename, folder, path, 0, to_folder, to), folder, path, to_folder, to)
WRAP(renameat2, (int folder, const char* path, int to_folder, const char* to, unsigned flags),
     (Rename, folder, path, flags, to_folder, to), folder, path, to_folder, to, flags)

}  // extern "C"
#pragma GCC visibility pop
