#include "kernels/cpu/chain.h"

#include <array>
#include <deque>
#include <utility>

#include "kernels/common/walk.h"
#include "kernels/digest/host_digest.h"

namespace detcheck::cpu {
namespace {

// Few enough elements for the results of a dozen links to fit the nearest cache.
constexpr int64_t kBlock = 512;
constexpr size_t kMostLinks = 32;

struct Buffer {
  alignas(64) std::byte bytes[kBlock * sizeof(double)];
  // Keeps the used halves of buffers of floats from falling into the same sets of the cache.
  std::byte stagger[kBlock * sizeof(float)];
};

bool is_square(Fn fn, std::span<const Tensor> operands) {
  return fn == Fn::Pow && operands[1].size() == 1 && operands[1].at(0) == 2;
}

void gather_elements(const Gathering& gathering, int64_t first, int64_t count, std::byte* elements) {
  const int64_t choices = gathering.table.shape()[1];
  const int64_t inner = gathering.table.shape()[2];
  const int64_t chosen = gathering.rows.size();
  const int64_t* rows = gathering.rows.data<int64_t>();
  visit_width(size_of(gathering.table.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
    const Bits* table = gathering.table.data<Bits>() + first / inner / chosen * choices * inner;
    auto* target = reinterpret_cast<Bits*>(elements);
    int64_t skipped = first % inner;
    for (int64_t place = first / inner % chosen; count > 0; place = 0, table += choices * inner) {
      if (inner == 1) {
        const int64_t length = std::min(count, chosen - place);
        for (int64_t i = 0; i < length; ++i) target[i] = table[rows[place + i]];
        target += length;
        count -= length;
        continue;
      }
      for (; place < chosen && count > 0; ++place, skipped = 0) {
        const int64_t length = std::min(count, inner - skipped);
        std::memcpy(target, table + rows[place] * inner + skipped, length * sizeof(Bits));
        target += length;
        count -= length;
      }
    }
  });
}

}  // namespace

// The links that something depends on, with a place for each of their operands and results.
class Chain::Pass {
 public:
  Pass(const std::vector<Link>& links, int64_t size, Isa isa) : isa_(isa) {
    std::vector<std::shared_ptr<std::byte>> kept(links.size());
    std::vector<int> last_reader(links.size(), -1);
    const auto is_needed = [&](int i) { return kept[i] || links[i].digest || last_reader[i] >= 0; };
    for (int i = static_cast<int>(links.size()); i-- > 0;) {
      kept[i] = links[i].storage.lock();
      for (const Source& source : links[i].sources) {
        if (source.link >= 0 && is_needed(i))
          last_reader[source.link] = std::max(last_reader[source.link], i);
      }
    }
    std::vector<Place> results(links.size());
    for (int i = 0; i < std::ssize(links); ++i) {
      if (!is_needed(i)) continue;
      Step& step = steps_.emplace_back(Step{.link = &links[i]});
      for (size_t at = 0; at < links[i].sources.size(); ++at) {
        const Source& source = links[i].sources[at];
        step.operands[at] = source.link >= 0 ? results[source.link] : place_of(source.tensor, links[i], size);
      }
      step.result = results[i] = kept[i] ? Place{kept[i].get(), size_of(links[i].dtype)} : take_buffer();
      for (size_t at = 0; at < links[i].sources.size(); ++at) {
        const int link = links[i].sources[at].link;
        if (link >= 0 ? last_reader[link] == i : step.operands[at].walk != nullptr)
          give_back(step.operands[at]);
        if (link >= 0 && last_reader[link] == i) last_reader[link] = kMostLinks;
      }
      if (last_reader[i] < 0) give_back(step.result);
    }
  }

  bool empty() const { return steps_.empty(); }

  void run(int64_t begin, int64_t end) {
    thread_local std::vector<Buffer> own_buffers;
    if (std::ssize(own_buffers) < buffer_count_) own_buffers.resize(buffer_count_);
    Buffer* const buffers = own_buffers.data();
    const bool is_plain = buffer_count_ == 0 && steps_.size() == 1 && !steps_[0].link->digest;
    const int64_t block = is_plain ? end - begin : kBlock;
    std::array<Digest, kMostLinks> digests{};
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      for (size_t i = 0; i < steps_.size(); ++i) {
        const std::byte* result = run_step(steps_[i], buffers, first, count, first == begin);
        const Link& link = *steps_[i].link;
        if (link.digest) digests[i] += digest_elements(result, link.dtype, count, first, isa_);
      }
    }
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i].link->digest) *steps_[i].link->digest += digests[i];
    }
  }

 private:
  // A whole tensor in memory, or a buffer for one block. A broadcast operand is spread from one to the other.
  struct Place {
    std::byte* elements = nullptr;
    size_t width = 0;
    int buffer = -1;
    const Walk* walk = nullptr;  // Null for a single element, which is spread only once.

    std::byte* at(Buffer* buffers, int64_t first) const {
      return buffer >= 0 ? buffers[buffer].bytes : elements + first * width;
    }
  };

  struct Step {
    const Link* link;
    std::array<Place, kMostOperands> operands;
    Place result;
  };

  Place place_of(const Tensor& tensor, const Link& link, int64_t size) {
    Place place{tensor.bytes(), size_of(tensor.dtype())};
    if (tensor.size() == size) return place;
    place.buffer = tensor.size() == 1 ? buffer_count_++ : take_buffer().buffer;
    if (tensor.size() > 1)
      place.walk = &walks_.emplace_back(link.shape, broadcast_strides(tensor.shape(), link.shape));
    return place;
  }

  Place take_buffer() {
    if (spare_buffers_.empty()) return {.buffer = buffer_count_++};
    const int buffer = spare_buffers_.back();
    spare_buffers_.pop_back();
    return {.buffer = buffer};
  }

  void give_back(const Place& place) {
    if (place.buffer >= 0) spare_buffers_.push_back(place.buffer);
  }

  static void spread(const Place& place, int64_t first, int64_t count, std::byte* buffer) {
    visit_width(place.width, [&]<class Bits>(std::type_identity<Bits>) {
      const auto* source = reinterpret_cast<const Bits*>(place.elements);
      if (place.walk != nullptr)
        return place.walk->read(source, first, count, reinterpret_cast<Bits*>(buffer));
      Walk::copy_run(source, 0, reinterpret_cast<Bits*>(buffer), 1, count);
    });
  }

  static const std::byte* run_step(const Step& step, Buffer* buffers, int64_t first, int64_t count,
                                   bool is_first_block) {
    std::byte* result = step.result.at(buffers, first);
    if (step.link->gathering) {
      gather_elements(*step.link->gathering, first, count, result);
      return result;
    }
    std::array<const void*, kMostOperands> operands{};
    for (size_t i = 0; i < step.link->sources.size(); ++i) {
      const Place& place = step.operands[i];
      operands[i] = place.at(buffers, first);
      if (place.buffer >= 0 && place.elements != nullptr && (place.walk != nullptr || is_first_block)) {
        spread(place, first, count, place.at(buffers, first));
      }
    }
    step.link->loop.run(operands.data(), result, count);
    return result;
  }

  Isa isa_;
  std::vector<Step> steps_;
  std::deque<Walk> walks_;
  int buffer_count_ = 0;
  std::vector<int> spare_buffers_;
  std::mutex mutex_;
};

Tensor Chain::map(Fn fn, std::span<const Tensor> operands, const Shape& shape) {
  if (is_square(fn, operands)) return map(Fn::Mul, std::array{operands[0], operands[0]}, shape);
  const MapLoop loop = map_loop(fn, operands.back().dtype(), machine_->isa);
  make_room(element_count(shape));
  Link link{.dtype = loop.gives_bool ? DType::Bool : operands.back().dtype(), .shape = shape, .loop = loop};
  for (const Tensor& operand : operands) {
    const int earlier = link_of(operand);
    link.sources.push_back({earlier, earlier >= 0 ? Tensor() : operand});
  }
  return add(std::move(link));
}

Tensor Chain::gather(const Tensor& tensor, const Tensor& rows) {
  if (holds(tensor) || holds(rows)) run();
  const Shape shape = {tensor.shape()[0], rows.size(), tensor.shape()[2]};
  make_room(element_count(shape));
  return add({.dtype = tensor.dtype(), .shape = shape, .gathering = Gathering{tensor, rows}});
}

std::shared_ptr<const Digest> Chain::digest(const Tensor& tensor) {
  std::shared_ptr<Digest>& digest = links_[link_of(tensor)].digest;
  if (!digest) digest = std::make_shared<Digest>();
  return digest;
}

const Gathering* Chain::gathering_of(const Tensor& tensor) const {
  const int found = link_of(tensor);
  if (found < 0 || links_[found].shape != tensor.shape()) return nullptr;
  const std::optional<Gathering>& gathering = links_[found].gathering;
  return gathering ? &*gathering : nullptr;
}

void Chain::run() {
  const std::vector<Link> links = std::exchange(links_, {});
  if (links.empty() || size_ == 0) return;
  Pass pass(links, size_, machine_->isa);
  if (pass.empty()) return;
  machine_->pool.run_ranges(size_, kGrain, [&](int64_t begin, int64_t end) { pass.run(begin, end); });
}

// The memory of a result that was dropped may belong to another tensor by now.
int Chain::link_of(const Tensor& tensor) const {
  for (int i = static_cast<int>(links_.size()); tensor.has_storage() && i-- > 0;) {
    if (links_[i].storage.lock().get() == tensor.bytes()) return i;
  }
  return -1;
}

void Chain::make_room(int64_t size) {
  if (size != size_ || links_.size() == kMostLinks) run();
  size_ = size;
}

// The chain does not own the storage, so it can tell whether anyone still does.
Tensor Chain::add(Link link) {
  const auto owner = std::make_shared<Tensor>(machine_->new_result(link.dtype, link.shape));
  const std::shared_ptr<std::byte> storage(owner, owner->bytes());
  link.storage = storage;
  links_.push_back(std::move(link));
  return {owner->dtype(), owner->shape(), storage};
}

}  // namespace detcheck::cpu
