#include "probes/live/files/seccomp.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <thread>
#include <vector>

namespace detcheck {
namespace {

using enum FileCall::Kind;

#ifdef __x86_64__
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#else
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#endif

// From Linux 5.0 to 5.19. A build for an older glibc has older headers.
constexpr int kOpenAt2 = 437;
constexpr uint32_t kNotify = 0x7fc00000;
constexpr unsigned kNewListener = 1U << 3U;
constexpr unsigned kWaitKillable = 1U << 5U;
constexpr uint32_t kContinue = 1;

struct Notice {
  uint64_t id;
  uint32_t pid;
  uint32_t flags;
  seccomp_data data;
};

struct Response {
  uint64_t id;
  int64_t value;
  int32_t error;
  uint32_t flags;
};

constexpr auto kReceive = _IOWR('!', 0, Notice);
constexpr auto kSend = _IOWR('!', 1, Response);
constexpr auto kIsValid = _IOR('!', 2, uint64_t);  // The first of its two numbers, which every kernel takes.

constexpr int kNone = -1;

// The positions of a system call's arguments.
struct Signature {
  int call;
  FileCall::Kind kind;
  int descriptor;
  int name;
  int number = kNone;
  int new_descriptor = kNone;
  int new_name = kNone;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {SYS_openat, Open, 0, 1, 2},
    {kOpenAt2, Open, 0, 1},
    {SYS_mkdirat, Create, 0, 1},
    {SYS_mknodat, Create, 0, 1},
    {SYS_symlinkat, Create, 1, 2},
    {SYS_linkat, Create, 2, 3},
    {SYS_truncate, Truncate, kNone, 0, 1},
    {SYS_ftruncate, Truncate, 0, kNone, 1},
    {SYS_unlinkat, Remove, 0, 1, 2},
    {SYS_renameat, Rename, 0, 1, kNone, 2, 3},
    {SYS_renameat2, Rename, 0, 1, 4, 2, 3},
#ifdef SYS_open
    {SYS_open, Open, kNone, 0, 1},
    {SYS_creat, Open, kNone, 0},
    {SYS_mkdir, Create, kNone, 0},
    {SYS_mknod, Create, kNone, 0},
    {SYS_symlink, Create, kNone, 1},
    {SYS_link, Create, kNone, 1},
    {SYS_unlink, Remove, kNone, 0},
    {SYS_rmdir, RemoveFolder, kNone, 0},
    {SYS_rename, Rename, kNone, 0, kNone, kNone, 1},
#endif
});

// Files that are opened only for reading never leave the kernel.
std::vector<sock_filter> make_filter() {
  const sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  const sock_filter notify = BPF_STMT(BPF_RET | BPF_K, kNotify);
  const auto load = [](size_t offset) -> sock_filter {
    return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
  };
  std::vector<sock_filter> filter = {load(offsetof(seccomp_data, arch)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 1, 0), allow,
                                     load(offsetof(seccomp_data, nr))};
  for (const Signature& signature : kSignatures) {
    std::vector<sock_filter> body = {notify};
    if (signature.kind == Open && signature.number != kNone) {
      body = {load(offsetof(seccomp_data, args) + sizeof(uint64_t) * signature.number),
              BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, kWritingFlags, 0, 1), notify, allow};
    }
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(signature.call), 0,
                              static_cast<uint8_t>(body.size())));
    filter.insert(filter.end(), body.begin(), body.end());
  }
  filter.push_back(allow);
  return filter;
}

// It may read less than `size`, where the process's memory ends.
bool read_memory(int process, uint64_t address, void* into, size_t size) {
  const iovec local{into, size};
  const iovec remote{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  return process_vm_readv(process, &local, 1, &remote, 1, 0) > 0;
}

}  // namespace

int trap_file_calls() {
  std::vector<sock_filter> filter = make_filter();
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  const auto install = [&](unsigned flags) {
    // Without SPEC_ALLOW, older kernels would slow the program down to defend it against itself.
    flags |= kNewListener | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    return static_cast<int>(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program));
  };
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  // From Linux 5.19, a signal need not interrupt a call that is being answered.
  const int descriptor = install(kWaitKillable);
  return descriptor >= 0 ? descriptor : install(0);
}

bool can_trap_file_calls() {
  utsname system{};
  std::pair version{0, 0};
  uname(&system);
  std::sscanf(system.release, "%d.%d", &version.first, &version.second);
  if (version < std::pair{5, 5}) return false;
  bool works = false;
  // The filter ends with its thread.
  std::thread([&] {
    char byte = 0;
    works =
        close(trap_file_calls()) == 0 && read_memory(getpid(), reinterpret_cast<uint64_t>(&byte), &byte, 1);
  }).join();
  return works;
}

void answer_trapped_call(int descriptor, const std::function<int(const FileCall*)>& answer) {
  Notice notice{};
  if (ioctl(descriptor, kReceive, &notice) != 0) return;
  const Signature& signature = *std::ranges::find(kSignatures, notice.data.nr, &Signature::call);
  const auto& arguments = notice.data.args;

  FileCall call{signature.kind, static_cast<int>(notice.pid)};
  const auto read_path = [&](int folder, int name, FileCall::Path& path) {
    if (folder != kNone) path.descriptor = static_cast<int>(arguments[folder]);
    return name == kNone ||
           read_memory(call.process, arguments[name], path.name.data(), path.name.size() - 1);
  };
  if (signature.number != kNone) {
    call.number = static_cast<int64_t>(arguments[signature.number]);
  } else if (signature.call == kOpenAt2) {
    read_memory(call.process, arguments[2], &call.number, sizeof call.number);
  } else if (call.kind == Open) {
    call.number = O_WRONLY | O_CREAT | O_TRUNC;
  }
  if (call.kind == Remove && (call.number & AT_REMOVEDIR) != 0) call.kind = RemoveFolder;
  const bool is_readable = read_path(signature.descriptor, signature.name, call.path) &&
                           read_path(signature.new_descriptor, signature.new_name, call.new_path);
  // The process may have died meanwhile, and another have taken its number.
  if (ioctl(descriptor, kIsValid, &notice.id) != 0) return;

  const bool may_destroy = call.kind != Create && (call.kind != Open || (call.number & O_TRUNC) != 0);
  const int reply = is_readable ? answer(&call) : may_destroy ? answer(nullptr) : kLetThrough;
  Response response{.id = notice.id};
  if (reply == kLetThrough) {
    response.flags = kContinue;
  } else {
    response.error = -reply;
  }
  ioctl(descriptor, kSend, &response);
}

}  // namespace detcheck
