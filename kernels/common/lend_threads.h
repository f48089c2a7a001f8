#pragma once

namespace detcheck {

// Calls `work(data)` on up to `threads` threads, its own among them, and waits. GOMP_parallel is one.
using LendThreads = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

}  // namespace detcheck
