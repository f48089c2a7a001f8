#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

constexpr int64_t kRows = 701;
constexpr int64_t kColumns = 36;

// Random kernels on a few tensors, each of which is dropped when a new one takes its place.
class Juggler {
 public:
  Juggler(Backend& backend, DType dtype, uint64_t seed) : backend_(&backend), dtype_(dtype), random_(seed) {
    for (Tensor& tensor : held_) tensor = random_tensor(dtype, {1, kRows, kColumns}, random_());
  }

  // The fingerprints of some results on the way, and of those that are left.
  std::vector<uint64_t> play(int turns) {
    std::vector<std::shared_ptr<const Digest>> digests;
    for (int turn = 0; turn < turns; ++turn) {
      const Tensor result = next_result().reshaped({1, kRows, kColumns});
      if (random_() % 4 == 0) digests.push_back(backend_->digest_later(result));
      if (random_() % 8 != 0) any() = result;
    }
    std::vector<uint64_t> fingerprints;
    fingerprints.reserve(held_.size() + digests.size());
    for (const Tensor& tensor : held_) fingerprints.push_back(backend_->digest(tensor).fingerprint);
    backend_->finish();
    for (const auto& digest : digests) fingerprints.push_back(digest->fingerprint);
    return fingerprints;
  }

 private:
  Tensor& any() { return held_[random_() % held_.size()]; }
  Tensor map(Fn fn, const std::vector<Tensor>& operands) {
    return backend_->map(fn, operands, operands[0].shape());
  }

  Tensor next_result() {
    const Tensor a = any();
    const Tensor b = any();
    const uint64_t seed = random_();
    const Tensor rows = random_rows(kRows, kRows, seed);
    switch (random_() % 12) {
      case 0:
        return map(Fn::Tanh, {map(Fn::Mul, {a, a})});
      case 1:
        return map(Fn::Add, {a, map(Fn::Neg, {random_tensor(dtype_, {}, seed)})});
      case 2:
        return map(Fn::Sub, {a, random_tensor(dtype_, {kColumns}, seed)});
      case 3:
        return map(Fn::Max, {a.reshaped({kColumns, kRows}), random_tensor(dtype_, {kColumns, 1}, seed)});
      case 4:
        return map(Fn::Where, {map(Fn::Less, {a, b}), a, map(Fn::Sin, {b})});
      case 5:
        return backend_->gather(a, rows);
      case 6:
        return backend_->scatter({Tensor(dtype_, a.shape(), nullptr), backend_->gather(a, rows),
                                  random_rows(kRows, seed % 2 == 0 ? 2 : kRows, seed + 1)},
                                 kReference);
      case 7:
        return backend_->scatter({a, b, rows}, kReference);
      case 8:
        return map(Fn::Add, {a, map(Fn::Tanh, {backend_->reduce(Combine::Add, b, kReference)})});
      case 9: {
        const Shape folded = {kColumns, kRows, 1};
        return backend_->scatter({a.reshaped(folded), backend_->gather(b.reshaped(folded), rows), rows},
                                 kReference);
      }
      case 10:
        return backend_->cast(backend_->cast(a, DType::BFloat16), dtype_);
      default:
        return map(Fn::Sub, {a, b});
    }
  }

  Backend* backend_;
  DType dtype_;
  std::mt19937_64 random_;
  std::array<Tensor, 4> held_;
};

}  // namespace

TEST_CASE("fusion changes no bit and no fingerprint, whichever results are dropped") {
  const std::string isa = available_isas().front();
  for (uint64_t seed = 0; seed < 24; ++seed) {
    const DType dtype = seed % 3 == 0 ? DType::Float64 : DType::Float32;
    INFO("seed ", seed);
    CHECK(Juggler(*make_cpu_backend(1 + static_cast<int>(seed % 4), isa, Fusion::On), dtype, seed).play(60) ==
          Juggler(*make_cpu_backend(1, isa), dtype, seed).play(60));
  }
}

TEST_CASE("a chain may be of any length, and a result is there once it is asked for") {
  const std::shared_ptr<Backend> backend = make_cpu_backend(2, available_isas().front(), Fusion::On);
  const Tensor one = Tensor::from_integers({}, Shape{1});
  Tensor count = Tensor::from_integers({kRows * kColumns}, Shape(kRows * kColumns));
  for (int i = 0; i < 100; ++i) count = backend->map(Fn::Add, std::array{count, one}, count.shape());
  CHECK(backend->to_host(count).to_integers() == Shape(kRows * kColumns, 100));
}

}  // namespace detcheck
