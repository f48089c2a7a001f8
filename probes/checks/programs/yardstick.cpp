#include "probes/checks/programs/yardstick.h"

#include <algorithm>
#include <cmath>

namespace detcheck {
namespace {

// The change in so few elements may be small by chance.
constexpr int64_t kFewElements = 64;

// In a sum that is kept in a narrow type, terms of either sign leave errors that grow as the root of their
// count. Terms of one sign are lost once the sum is large enough, and at worst all of it is.
double relative_rounding(const Deviation& deviation) {
  constexpr double kWholeSum = 1.0 / 8;
  const auto terms = static_cast<double>(deviation.narrow_terms);
  const double unit = deviation.epsilon / 2;
  return std::max(unit, std::min(kWholeSum, unit * std::max(std::sqrt(terms) / 4, terms / 32)));
}

}  // namespace

std::vector<Noise> noises_for(std::span<const Deviation> deviations) {
  std::map<std::string, Noise> noises;
  for (const Deviation& deviation : deviations) {
    for (const std::string& key : deviation.keys) noises[key].key = key;
  }
  for (const Deviation& deviation : deviations) {
    for (const std::string& key : deviation.sources) {
      const auto noise = noises.find(key);
      if (noise == noises.end()) continue;
      noise->second.epsilon = std::max(noise->second.epsilon, deviation.epsilon);
      noise->second.quantum = std::max(noise->second.quantum, deviation.quantum);
    }
  }
  std::vector<Noise> all;
  all.reserve(noises.size());
  for (const auto& [name, noise] : noises) all.push_back(noise);
  return all;
}

Yardstick::Yardstick(std::span<const Deviation> perturbed) {
  std::map<std::string, double> widest;  // Of all steps.
  for (const Deviation& one : perturbed) {
    if (std::isfinite(one.error)) widest[one.name] = std::max(widest[one.name], one.error);
  }
  for (const Deviation& one : perturbed) {
    const bool is_pooled = one.elements < kFewElements || !std::isfinite(one.error);
    changes_[one.keys.at(0)] = {is_pooled ? widest[one.name] : one.error, one.size, one.elements};
  }
}

double Yardstick::explained(const Deviation& deviation) const {
  Change whole;
  for (const std::string& key : deviation.keys) {
    const auto part = changes_.find(key);
    if (part == changes_.end()) continue;
    whole.error = std::hypot(whole.error, part->second.error);
    whole.size = std::hypot(whole.size, part->second.size);
    whole.elements += part->second.elements;
  }
  // The candidate may have only some of the elements.
  const auto elements = static_cast<double>(deviation.elements);
  double share = whole.elements > 0 ? std::sqrt(elements / static_cast<double>(whole.elements)) : 0;
  if (share < 1 && whole.size > 0) share = std::max(share, std::min(1.0, deviation.size / whole.size));
  const double own = relative_rounding(deviation) * deviation.size + deviation.quantum * std::sqrt(elements);
  return std::max(whole.error * share, own) * (deviation.elements < kFewElements ? 1 + 2 / elements : 1);
}

double Yardstick::ratio(const Deviation& deviation) const {
  return deviation.error == 0 ? 0 : deviation.error / explained(deviation);
}

}  // namespace detcheck
