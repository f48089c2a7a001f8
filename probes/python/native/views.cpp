#include "probes/python/native/views.h"

#include <bit>
#include <cstring>

#include "kernels/digest/host_digest.h"

namespace detcheck::python {
namespace {

constexpr size_t kMostLayouts = 1 << 16;
constexpr ptrdiff_t kMostCachedViews = 64;

template <class Getter>
Getter getter_of(const Object& host, const char* property) {
  return std::bit_cast<Getter>(host.call(name("address_of_getter"), name(property)).number());
}

template <class Result>
Result get(int32_t (*getter)(const void*, Result*), int64_t implementation) {
  Result result{};
  if (getter(&implementation, &result) != 0) throw Unusual();
  return result;
}

// Sparse tensors, among others, have no storage.
Object call_unless_unusual(const Object& object, const Object& method) {
  PyObject* result = PyObject_CallMethodObjArgs(object.get(), method.get(), nullptr);
  if (result == nullptr && PyErr_ExceptionMatches(PyExc_Exception) != 0) {
    PyErr_Clear();
    throw Unusual();
  }
  return Object::own(result);
}

std::string digest_at(int64_t address, std::span<const int64_t> walk) {
  const std::span axes = walk.subspan(2);
  std::string digest;
  append_bytes(digest, digest_view(std::bit_cast<const void*>(address), static_cast<DType>(walk[0]),
                                   axes.first(walk[1]), axes.last(walk[1])));
  return digest;
}

std::string_view digest_in(std::string_view use) { return use.substr(use.size() - sizeof(Digest)); }

}  // namespace

Views::Views(const Object& host)
    : memory_(host.attribute(name("memory"))),
      tensor_(host.attribute(name("tensor_types"))[0]),
      parameter_(host.attribute(name("tensor_types"))[1]),
      describe_(host.attribute(name("describe"))),
      recorder_(host.attribute(name("recorder"))),
      implementation_(host.attribute(name("implementation"))),
      get_rank_(getter_of<Getter<int64_t>>(host, "dim")),
      get_sizes_(getter_of<Getter<int64_t*>>(host, "sizes")),
      get_strides_(getter_of<Getter<int64_t*>>(host, "strides")),
      get_offset_(getter_of<Getter<int64_t>>(host, "storage_offset")),
      get_storage_size_(getter_of<Getter<int64_t>>(host, "storage_size")),
      get_dtype_(getter_of<Getter<int32_t>>(host, "dtype")),
      get_device_type_(getter_of<Getter<int32_t>>(host, "device_type")) {}

Object Views::block_in(const Object& storage) const {
  Object block = storage.attribute(names_.attributes).find(names_.block);
  // After a fork, the blocks that were inherited belong to another process's events.
  if (!block.is_empty() && block.attribute(names_.released) != recorder_.attribute(names_.released))
    return {};
  return block;
}

View Views::view_of(const Object& tensor) {
  View view = glance_at(tensor);
  view.storage = tensor.call(names_.untyped_storage);
  view.block = block_in(view.storage);
  return view;
}

View Views::glance_at(const Object& tensor) {
  if (tensor.attribute(names_.is_nested).is_true()) throw Unusual();
  View view{tensor, {}, {}, nullptr, call_unless_unusual(tensor, names_.data_ptr).number()};
  const int64_t implementation = tensor.attribute(implementation_).number();
  const size_t axes = get(get_rank_, implementation) * sizeof(int64_t);
  key_.clear();
  append_bytes(key_, get(get_dtype_, implementation));
  key_.append(reinterpret_cast<const char*>(get(get_sizes_, implementation)), axes);
  const size_t end_of_shape = key_.size();
  key_.append(reinterpret_cast<const char*>(get(get_strides_, implementation)), axes);
  append_bytes(key_, get(get_offset_, implementation));
  append_bytes(key_, get(get_device_type_, implementation));
  append_bytes(key_, get(get_storage_size_, implementation));
  if (const auto known = layouts_.find(key_); known != layouts_.end()) {
    view.layout = known->second;
  } else {
    const std::string key = key_;  // Another thread may come here while Python runs.
    view.layout = learn_layout(tensor, key.substr(0, end_of_shape));
    if (layouts_.size() >= kMostLayouts) layouts_.clear();
    layouts_[key] = view.layout;
  }
  // Autograd stands in for zeros with tensors whose storage has no memory.
  if (!view.layout || view.address == view.layout->start) throw Unusual();
  return view;
}

std::shared_ptr<const Layout> Views::learn_layout(const Object& tensor, const std::string& shape) const {
  const Object description = describe_(tensor);
  if (description.is_none()) return nullptr;
  const auto field = [&](const char* text) { return description.attribute(name(text)); };
  auto layout = std::make_shared<Layout>();
  layout->object = field("layout");
  layout->packed = layout->object.attribute(name("packed")).bytes();
  layout->shape = shape;
  layout->start = layout->object.attribute(names_.start).number();
  layout->bytes = field("nbytes").number();
  layout->is_cpu = field("is_cpu").is_true();
  layout->is_dense = field("is_dense").is_true();
  layout->is_narrow = field("is_narrow").is_true();
  layout->is_number = field("is_number").is_true();
  if (field("is_light").is_true()) {
    const Object walk = layout->object.attribute(names_.walk);
    layout->walk.resize(walk.bytes().size() / sizeof(int64_t));
    std::memcpy(layout->walk.data(), walk.bytes().data(), walk.bytes().size());
  }
  return layout;
}

bool Views::has_met(const Object& tensor) const {
  const Object block = block_in(call_unless_unusual(tensor, names_.untyped_storage));
  return !block.is_empty() && !block.attribute(names_.last_write).is_none();
}

bool Views::is_own(const View& view, int64_t thread) const {
  return !view.block.is_empty() && !view.block.attribute(names_.arrivals).is_true() &&
         view.block.attribute(names_.maker).number() == thread;
}

std::string Views::digest_of(const View& view) const {
  const Layout& layout = *view.layout;
  if (layout.walk.empty())
    return std::string(
        memory_.call(names_.digest, view.tensor.call(names_.untyped_storage), layout.object).bytes());
  return digest_at(view.address, layout.walk);
}

Object Views::use_with(const View& view, std::string_view digest) const {
  const Object number = view.block.attribute(names_.number);
  std::string use;
  use.reserve(number.bytes().size() + view.layout->packed.size() + digest.size());
  return Object::of_bytes(use.append(number.bytes()).append(view.layout->packed).append(digest));
}

// For a view with the elements of the last write in another order, as a transpose has.
bool Views::is_as_written(const View& view, const Object& written, const Object& use) const {
  const Layout& layout = *view.layout;
  const Object walk = written.attribute(names_.walk);
  if (layout.walk.empty() || !layout.is_dense || walk.is_none() ||
      written.attribute(names_.start).number() != layout.start) {
    return false;
  }
  int64_t elements = 1;
  for (const int64_t size : std::span(layout.walk).subspan(2, layout.walk[1])) elements *= size;
  const std::array<int64_t, 4> in_order = {layout.walk[0], 1, elements, 1};
  std::string expected;
  append_bytes(expected, in_order);
  return walk.bytes() == expected && digest_at(view.address, in_order) == digest_in(use.bytes());
}

Object Views::read(const View& view, bool rereads) const {
  const Object& block = view.block;
  const Layout& layout = *view.layout;
  const auto in_python = [&] { return memory_.call(rereads ? names_.reread : names_.read, view.tensor); };
  if (block.is_empty()) return in_python();
  const Object last_write = block.attribute(names_.last_write);
  if (last_write.is_none() || block.attribute(names_.arrivals).is_true() ||
      block.attribute(names_.is_scratch).is_true() || block.attribute(names_.is_blank).is_true()) {
    return in_python();
  }
  const Object written = last_write[0];
  Object known = last_write[1];
  if (written != layout.object) {
    const Object walk = written.attribute(names_.walk);
    const bool is_reshape = !walk.is_none() && walk.bytes() == layout.object.attribute(names_.walk).bytes() &&
                            written.attribute(names_.start).number() == layout.start;
    known = is_reshape ? use_with(view, digest_in(known.bytes()))
                       : block.attribute(names_.uses).find(layout.object);
  }
  // Sharing a storage with NumPy or another process makes it unresizable.
  if (rereads || (layout.is_cpu && !view.storage.call(names_.resizable).is_true())) {
    if (!layout.is_cpu) return in_python();
    if (!known.is_empty()) return digest_of(view) == digest_in(known.bytes()) ? known : in_python();
    if (!is_as_written(view, written, last_write[1])) return in_python();
  }
  if (!known.is_empty()) return known;
  const Object uses = block.attribute(names_.uses);
  if (uses.size() >= kMostCachedViews) return in_python();
  known = use_with(view, digest_of(view));
  uses.put(layout.object, known);
  return known;
}

Object Views::use_without_history(const View& view) {
  std::string use;
  append_bytes(use, next_number_++);
  return Object::of_bytes(use.append(view.layout->packed).append(digest_of(view)));
}

Object Views::copy_of(const Object& tensor) {
  const View view = glance_at(tensor);
  if (view.layout->walk.empty()) return tensor.call(names_.clone);
  return Object::of_bytes(
      {std::bit_cast<const char*>(view.address), static_cast<size_t>(view.layout->bytes)});
}

Object Views::wrote(View& view, bool is_blank) const {
  if (view.block.is_empty()) {
    view.block = memory_.call(names_.block_of, view.storage);
  } else {
    PyDict_Clear(view.block.attribute(names_.uses).get());
    view.block.set(names_.source, Object::none());
    view.block.set(names_.is_scratch, Object::of_flag(false));
  }
  Object use = use_with(view, digest_of(view));
  view.block.set(names_.last_write, Object::tuple(view.layout->object, use));
  view.block.set(names_.is_blank, Object::of_flag(is_blank));
  return use;
}

}  // namespace detcheck::python
