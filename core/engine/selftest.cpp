#include "core/engine/selftest.h"

#include <array>
#include <cmath>
#include <utility>

#include "core/base/hash.h"
#include "core/engine/selftest_fingerprints.h"
#include "core/math/functors.h"

namespace detcheck {
namespace {

constexpr std::array kFloats = {DType::Float32, DType::Float64};
constexpr std::array kNumbers = {DType::Float32, DType::Float64, DType::Int32, DType::Int64};
constexpr std::array kAll = {DType::Float32, DType::Float64, DType::Float16, DType::BFloat16,
                             DType::Int32,   DType::Int64,   DType::Bool};
constexpr std::array<std::string_view, 5> kCombineNames = {"Replace", "Add", "Mul", "Min", "Max"};
constexpr KernelChoice kReference{KernelFamily::Reference};

enum class Values : uint8_t { Ordinary, Extreme, NearOne };

// The sizes cross every boundary of the reference order, and of the kernels' tiles.
class Selftest {
 public:
  explicit Selftest(Backend& backend) : backend_(backend) {}

  std::vector<SelftestResult> run() {
    maps(std::make_integer_sequence<int, math::kFunctorCount>{});
    movements();
    products();
    convolutions();
    rankings();
    sums();
    scatters();
    draws();
    return std::move(results_);
  }

 private:
  template <int... Numbers>
  void maps(std::integer_sequence<int, Numbers...> /*functors*/) {
    (map(static_cast<Fn>(Numbers), math::Functor<static_cast<Fn>(Numbers)>::kName,
         math::Functor<static_cast<Fn>(Numbers)>::kOperands,
         math::Functor<static_cast<Fn>(Numbers)>::kDomain),
     ...);
  }

  void map(Fn fn, std::string_view name, size_t count, math::Domain domain) {
    using math::Domain;
    begin(name);
    std::vector<DType> dtypes(kNumbers.begin(), kNumbers.end() - (domain == Domain::Floats ? 2 : 0));
    if (domain == Domain::Bools) dtypes.clear();
    if (domain == Domain::Bools || domain == Domain::NumbersAndBools) dtypes.push_back(DType::Bool);
    for (const DType dtype : dtypes) {
      for (const Values values : {Values::Ordinary, Values::Extreme}) {
        const std::array operands = {input(dtype, {67, 131}, values), input(dtype, {131}, values)};
        add(backend_.map(fn, std::span(operands).first(count), {67, 131}));
      }
    }
  }

  void movements() {
    begin("Where");
    for (const DType dtype : kAll) {
      const std::array operands = {input(DType::Bool, {9, 1}), input(dtype, {9, 35}), input(dtype, {35})};
      add(backend_.map(Fn::Where, operands, {9, 35}));
    }
    begin("cast");
    for (const DType from : kAll) {
      for (const DType to : kAll) add(backend_.cast(input(from, {1001}, Values::Extreme), to));
    }
    begin("copy");
    for (const DType dtype : kAll) {
      const Tensor target = backend_.allocate(dtype, {7, 5, 33});
      backend_.copy(input(dtype, {5, 33, 7}), {6, {-1, 231, 7}}, target, {0, {165, 33, 1}}, target.shape());
      add(target);
    }
    begin("gather");
    for (const DType dtype : kAll) {
      for (const int64_t inner : {1, 16}) {
        const Tensor picked = rows(70, 11);  // Compilers differ in the order in which they draw arguments.
        add(backend_.gather(input(dtype, {2, 11, inner}), picked));
      }
    }
  }

  void products() {
    begin("matmul");
    for (const DType dtype : kNumbers) {
      for (const int turns : {0, 1, 2, 3}) {
        const bool left = turns % 2 == 1;
        const bool right = turns >= 2;
        add(backend_.matmul(
            {input(dtype, left ? Shape{2, 1100, 37} : Shape{2, 37, 1100}),
             input(dtype, right ? Shape{1, 70, 1100} : Shape{1, 1100, 70}), left, right, input(dtype, {70})},
            kReference));
      }
    }
    // Enough tiles to fill a card.
    add(backend_.matmul({input(DType::Float32, {300, 65, 520}), input(DType::Float32, {300, 520, 65})},
                        kReference));
  }

  void convolutions() {
    begin("convolve");
    for (const DType dtype : kFloats) {
      for (const auto wanted : {&Convolution::images, &Convolution::weights, &Convolution::features}) {
        Convolution convolution{input(dtype, {3, 120, 21, 21}),
                                input(dtype, {14, 60, 3, 3}),
                                input(dtype, {3, 14, 10, 19}),
                                {2, 1},
                                {1, 1}};
        (convolution.*wanted).release();
        add(backend_.convolve(convolution, kReference));
      }
    }
  }

  void rankings() {
    begin("top");
    for (const DType dtype : kNumbers) {
      for (const int64_t count : {1, 20}) {
        for (const bool largest : {false, true}) {
          add(backend_.top(input(dtype, {2, 40, 300}, Values::Extreme), count, largest));
        }
      }
    }
  }

  void sums() {
    for (const Combine combine : {Combine::Add, Combine::Min, Combine::Max}) {
      begin("reduce " + std::string(kCombineNames[static_cast<size_t>(combine)]));
      for (const DType dtype : kNumbers) {
        for (const Shape& shape : {Shape{1, 270'001, 1}, {2, 9000, 5}, {70, 3, 1}, {3, 0, 2}}) {
          add(backend_.reduce(combine, input(dtype, shape), kReference));
        }
        add(backend_.reduce(combine, input(dtype, {300, 9, 1}, Values::Extreme), kReference));
      }
    }
    for (const bool logarithm : {false, true}) {
      begin(logarithm ? "log softmax" : "softmax");
      for (const DType dtype : kFloats) {
        add(backend_.softmax(input(dtype, {3, 13'000}), logarithm));
        add(backend_.softmax(input(dtype, {300, 3}, Values::Extreme), logarithm));
      }
    }
  }

  void scatters() {
    for (size_t number = 0; number < kCombineNames.size(); ++number) {
      const auto combine = static_cast<Combine>(number);
      const Values values = combine == Combine::Mul ? Values::NearOne : Values::Ordinary;
      begin("scatter " + std::string(kCombineNames[number]));
      for (const DType dtype : kAll) {
        if (dtype == DType::Bool && combine != Combine::Replace) continue;
        for (const int64_t n : {3, 2000}) {
          add(backend_.scatter(
              {input(dtype, {2, n, 5}), input(dtype, {2, 2400, 5}, values), rows(2400, n), combine},
              kReference));
        }
      }
    }
  }

  void draws() {
    for (const Draw::Kind kind : {Draw::Kind::Normal, Draw::Kind::Uniform}) {
      begin(kind == Draw::Kind::Normal ? "draw normal" : "draw uniform");
      for (const DType dtype : kAll) {
        if (is_float(dtype)) add(backend_.draw({kind, -1, 3}, next_word(), dtype, {5003}));
      }
    }
    begin("draw integers");
    add(backend_.draw_integers(-5, int64_t{1} << 40, next_word(), {5003}));
  }

  void begin(std::string_view kernel) {
    const auto stored = kStoredFingerprints.find(kernel);
    results_.push_back({std::string(kernel), 0, stored != kStoredFingerprints.end() ? stored->second : 0});
    state_ = hash_text(kernel);
  }

  // The device takes the fingerprint, so that kernel is tested too.
  void add(const Tensor& result) {
    const Digest digest = backend_.digest(result);
    uint64_t& total = results_.back().fingerprint;
    total = hash_combine(hash_combine(hash_combine(total, digest.fingerprint), digest.nans), digest.infs);
  }

  uint64_t next_word() { return state_ = hash_combine(state_, 1); }

  // Made on the host from integers, so that they do not depend on what is being tested.
  Tensor input(DType dtype, const Shape& shape, Values kind = Values::Ordinary) {
    const std::array special = {0.0, -0.0, 1.0, 2.0, HUGE_VAL, -HUGE_VAL, std::nan(""), 0x1p-1070};
    std::vector<double> values(element_count(shape));
    for (double& value : values) {
      const uint64_t word = next_word();
      const double unit = static_cast<double>(word >> 11) * 0x1p-52 - 1;
      const auto low = static_cast<int>(word % 512);
      if (dtype == DType::Bool) {
        value = low % 2;
      } else if (kind == Values::Extreme) {
        value = low < 300 ? std::ldexp(unit, low - 150) : (low < 400 ? special[low % 8] : 20 * unit);
      } else {
        value = kind == Values::NearOne ? 1 + unit / 64 : std::ldexp(unit, low % 5);
      }
    }
    return backend_.from_host(Tensor::from_doubles(dtype, shape, values));
  }

  Tensor rows(int64_t count, int64_t limit) {
    Shape numbers(count);
    for (int64_t& number : numbers) number = static_cast<int64_t>(next_word() % limit);
    return backend_.from_host(Tensor::from_integers({count}, numbers));
  }

  Backend& backend_;
  uint64_t state_ = 0;
  std::vector<SelftestResult> results_;
};

}  // namespace

std::vector<SelftestResult> selftest(Backend& backend) { return Selftest(backend).run(); }

}  // namespace detcheck
