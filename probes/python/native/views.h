#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "probes/python/native/binding.h"

namespace detcheck::python {

// What is needed here of a `Layout` of tensors.py.
struct Layout {
  Object object;
  std::string packed;
  std::string shape;          // With the type, as a key.
  std::vector<int64_t> walk;  // As `detcheck_digest` takes it. Empty unless the digest is taken here.
  int64_t start = 0;
  int64_t bytes = 0;
  bool is_cpu = false;
  bool is_dense = false;
  bool is_narrow = false;
  bool is_number = false;
};

struct View {
  Object tensor;
  Object storage;
  Object block;  // Empty if this process has not met the storage.
  std::shared_ptr<const Layout> layout;
  int64_t address = 0;  // Of its first element.
};

// The common case of `Memory` in memory.py, on the same blocks. It calls that for all else.
class Views {
 public:
  // `host` is a `Shortcut` of shortcut.py.
  explicit Views(const Object& host);

  bool is_tensor(PyObject* type) const { return type == tensor_.get() || type == parameter_.get(); }
  // Of an object whose type `is_tensor`.
  View view_of(const Object& tensor);
  // The same without its block, and without its storage unless that is needed.
  View glance_at(const Object& tensor);
  Object copy_of(const Object& tensor);
  bool has_met(const Object& tensor) const;
  // Whether the thread may write to it with no more ado.
  bool is_own(const View& view, int64_t thread) const;

  // Each gives a `Use`.
  Object read(const View& view, bool rereads) const;
  Object wrote(View& view, bool is_blank) const;
  Object use_without_history(const View& view);
  std::string digest_of(const View& view) const;

 private:
  // PyTorch's stable C interface. Its handle is the address of a pointer to a tensor's implementation.
  template <class Result>
  using Getter = int32_t (*)(const void* handle, Result* result);

  Object block_in(const Object& storage) const;
  std::shared_ptr<const Layout> learn_layout(const Object& tensor, const std::string& shape) const;
  bool is_as_written(const View& view, const Object& written, const Object& use) const;
  Object use_with(const View& view, std::string_view digest) const;

  struct Names {
    Object arrivals = name("arrivals"), attributes = name("__dict__"), block = name("_detcheck"),
           block_of = name("block_of"), data_ptr = name("data_ptr"), digest = name("digest"),
           is_blank = name("is_blank"), is_nested = name("is_nested"), is_scratch = name("is_scratch"),
           last_write = name("last_write"), maker = name("maker"), clone = name("clone"),
           number = name("name"), read = name("read"), released = name("released"), reread = name("reread"),
           resizable = name("resizable"), source = name("source"), start = name("start"),
           untyped_storage = name("untyped_storage"), uses = name("uses"), walk = name("walk");
  } names_;
  Object memory_;
  Object tensor_;
  Object parameter_;
  Object describe_;
  Object recorder_;
  Object implementation_;  // The name of an attribute.
  Getter<int64_t> get_rank_;
  Getter<int64_t*> get_sizes_;
  Getter<int64_t*> get_strides_;
  Getter<int64_t> get_offset_;
  Getter<int64_t> get_storage_size_;
  Getter<int32_t> get_dtype_;
  Getter<int32_t> get_device_type_;
  std::unordered_map<std::string, std::shared_ptr<const Layout>> layouts_;  // Null for an unusual one.
  std::string key_;
  uint64_t next_number_ = uint64_t{1} << 42;  // Above those of blocks, and below TensorFlow's.
};

}  // namespace detcheck::python
