#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

namespace detcheck {

// Follows numbered causes through a run's storages. Sets are shared, since most ops pass one on as it is.
class Taint {
 public:
  // Sorted; null when empty. A negative cause is a weak one, which any other cause displaces.
  using Causes = std::shared_ptr<const std::vector<int>>;

  static Causes only(int cause) { return std::make_shared<const std::vector<int>>(1, cause); }
  static Causes joined(const Causes& a, const Causes& b);

  Causes of(uint64_t storage) const;
  // A write to part of a storage adds to its causes.
  void write(uint64_t storage, bool whole, const Causes& causes);
  void release(uint64_t storage) { causes_.erase(storage); }
  bool empty() const { return causes_.empty(); }

 private:
  std::unordered_map<uint64_t, Causes> causes_;
};

}  // namespace detcheck
