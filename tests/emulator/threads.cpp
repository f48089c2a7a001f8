#include "tests/emulator/threads.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace detcheck::emulator {
namespace {

constexpr unsigned kLanes = 32;
constexpr size_t kStackBytes = 64 << 10;

// For the compiler's own jumps. The C library's refuse another stack when they are fortified or sanitized.
using Context = void* [5];

// swapcontext would make a system call at every switch, so it only starts a fiber, and jumps do the rest.
struct Fiber {
  Context context;
  bool started = false;
  std::byte stack[kStackBytes];
};

enum class State : uint8_t { Fresh, AtShuffle, AtBarrier, Done };

struct Thread {
  State state = State::Fresh;
  Fiber* fiber = nullptr;
  unsigned shuffles = 0;
  // A thread may offer its next value before its partner has taken the last.
  std::array<uint64_t, 2> offers{};
};

struct Scheduler {
  Context context;
  const std::function<void()>* body = nullptr;
  std::array<Thread, kMostBlockThreads> threads;
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::vector<Fiber*> idle;
  Fiber* running = nullptr;
  std::vector<unsigned> unstarted;  // Of the warp that is running.
  const char* failure = nullptr;
} scheduler;

// It may not share a function with its __builtin_setjmp.
[[noreturn, gnu::noinline]] void jump(Context& to) { __builtin_longjmp(to, 1); }

// With noipa, callers do not count on the registers that this function itself leaves alone.
[[gnu::noipa]] void switch_away(Context& from, Context& to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

// A thread that ends hands its fiber straight to the next, so a kernel that never waits is a plain loop.
[[noreturn]] void fiber_main() {
  Fiber* const own = scheduler.running;
  for (;;) {
    while (!scheduler.unstarted.empty()) {
      place.thread.x = scheduler.unstarted.back();
      scheduler.unstarted.pop_back();
      scheduler.threads[place.thread.x].fiber = own;
      (*scheduler.body)();
      scheduler.threads[place.thread.x].state = State::Done;
    }
    scheduler.idle.push_back(own);
    switch_away(own->context, scheduler.context);
  }
}

// As a tail call, it would overwrite the frame that the fiber jumps back to.
[[noreturn]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_size = kStackBytes};
  makecontext(&context, fiber_main, 0);
  fiber.started = true;
  setcontext(&context);
  std::abort();
}

// Returns when the fiber waits, is idle or has failed.
[[gnu::noipa]] void enter(Fiber& fiber) {
  scheduler.running = &fiber;
  if (__builtin_setjmp(scheduler.context) != 0) return;
  if (scheduler.running->started) jump(scheduler.running->context);
  start(*scheduler.running);
}

void wait_in(State state) {
  Thread& thread = scheduler.threads[place.thread.x];
  thread.state = state;
  switch_away(thread.fiber->context, scheduler.context);
}

bool failed() { return scheduler.failure != nullptr; }

// Until every lane has ended or stands at a barrier.
void run_warp(unsigned warp, unsigned lane_order) {
  const unsigned first = warp * kLanes;
  const unsigned end = std::min(first + kLanes, place.block_size.x);
  const auto each_in = [&](State state, const auto& visit) {
    for (unsigned lane = 0; lane < kLanes && !failed(); ++lane) {
      const unsigned number = first + (lane ^ lane_order);
      if (number < end && scheduler.threads[number].state == state) visit(number);
    }
  };
  const auto resume = [](unsigned number) {
    place.thread.x = number;
    enter(*scheduler.threads[number].fiber);
  };

  each_in(State::AtBarrier, resume);
  each_in(State::Fresh, [](unsigned number) { scheduler.unstarted.push_back(number); });
  while (!scheduler.unstarted.empty() && !failed()) {
    if (scheduler.idle.empty()) scheduler.idle.push_back(scheduler.fibers.emplace_back(new Fiber).get());
    Fiber* fiber = scheduler.idle.back();
    scheduler.idle.pop_back();
    enter(*fiber);
  }
  while (!failed()) {
    unsigned shuffling = 0;
    each_in(State::AtShuffle, [&](unsigned) { ++shuffling; });
    if (shuffling == 0) return;
    if (shuffling < kLanes) scheduler.failure = "only some lanes of a warp reached a shuffle";
    each_in(State::AtShuffle, resume);
  }
}

void run_block(std::vector<unsigned>& warps, std::mt19937_64& random) {
  const auto first = scheduler.threads.begin();
  const auto end = first + place.block_size.x;
  std::fill(first, end, Thread());
  std::memset(block_memory, kPoison, place.shared_bytes);
  do {
    std::ranges::shuffle(warps, random);
    for (const unsigned warp : warps) run_warp(warp, random() % kLanes);
  } while (!failed() &&
           std::any_of(first, end, [](const Thread& thread) { return thread.state != State::Done; }));
}

std::vector<unsigned> numbers_below(unsigned count) {
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

std::string run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, uint64_t seed,
                     const std::function<void()>& thread) {
  place = {{0, 0, 0}, {0, 0, 0}, {threads}, {blocks}, shared_bytes};
  scheduler.body = &thread;
  std::mt19937_64 random(seed);
  std::vector<unsigned> warps = numbers_below((threads + kLanes - 1) / kLanes);
  std::vector<unsigned> order = numbers_below(blocks);
  std::ranges::shuffle(order, random);
  for (const unsigned block : order) {
    place.block.x = block;
    run_block(warps, random);
    if (!failed()) continue;
    // The threads are abandoned where they stand, and their fibers with them.
    scheduler.fibers.clear();
    scheduler.idle.clear();
    scheduler.unstarted.clear();
    return std::exchange(scheduler.failure, nullptr) + (" in block " + std::to_string(block));
  }
  return "";
}

void wait_for_block() { wait_in(State::AtBarrier); }

uint64_t exchange(unsigned mask, uint64_t bits, int lane_mask) {
  if (mask != ~0U || lane_mask < 0 || lane_mask >= static_cast<int>(kLanes)) {
    fault("only shuffles of a whole warp are emulated");
  }
  Thread& thread = scheduler.threads[place.thread.x];
  const unsigned turn = thread.shuffles++ % 2;
  thread.offers[turn] = bits;
  wait_in(State::AtShuffle);
  return scheduler.threads[place.thread.x ^ lane_mask].offers[turn];
}

void fault(const char* what) {
  scheduler.failure = what;
  jump(scheduler.context);
}

}  // namespace detcheck::emulator
