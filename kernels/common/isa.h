#pragma once

#include <array>
#include <cstdint>

namespace detcheck {

enum class Isa : uint8_t { Avx512, Avx2, Neon, Scalar };

inline constexpr std::array kIsasBestFirst = {Isa::Avx512, Isa::Avx2, Isa::Neon, Isa::Scalar};

constexpr const char* name_of(Isa isa) {
  return std::array{"avx512", "avx2", "neon", "scalar"}[static_cast<int>(isa)];
}

inline bool runs_here(Isa isa) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (isa == Isa::Avx2) return avx2;
  if (isa == Isa::Avx512) return avx512;
#elif defined(__aarch64__)
  if (isa == Isa::Neon) return true;
#endif
  return isa == Isa::Scalar;
}

// A plain loop, marked DETCHECK_INLINE, compiled once for each instruction set. The compiler may
// vectorise it but not reorder its arithmetic, so all versions give the same bits.
template <auto Loop>
struct Versions;

template <class Result, class... Arguments, Result (*Loop)(Arguments...)>
struct Versions<Loop> {
#if defined(__clang__)
  static Result scalar(Arguments... arguments) { return Loop(arguments...); }
#else
  __attribute__((optimize("no-tree-vectorize", "fp-contract=off"))) static Result scalar(
      Arguments... arguments) {
    return Loop(arguments...);
  }
#endif

#if defined(__x86_64__)
  __attribute__((target("avx2,fma,bmi2"))) static Result avx2(Arguments... arguments) {
    return Loop(arguments...);
  }
  __attribute__((target("avx2,fma,bmi2,avx512f,avx512vl,avx512dq,avx512bw"))) static Result avx512(
      Arguments... arguments) {
    return Loop(arguments...);
  }
  static auto choose(Isa isa) { return isa == Isa::Avx512 ? avx512 : isa == Isa::Avx2 ? avx2 : scalar; }
#else
  static Result baseline(Arguments... arguments) { return Loop(arguments...); }
  static auto choose(Isa isa) { return isa == Isa::Scalar ? scalar : baseline; }
#endif
};

template <auto Loop>
auto compiled_for(Isa isa) {
  return Versions<Loop>::choose(isa);
}

}  // namespace detcheck
