// A .npy file is a magic string, a version, a Python dictionary with its length, and the elements.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "core/tensor/file_readers.h"
#include "core/tensor/stored_type.h"

namespace detcheck {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint64_t kLongestHeader = 1 << 20;

// The dictionary without its spaces, and with one kind of quote.
std::string read_header(ByteSource& source) {
  if (source.read_text(kMagic.size(), "the header") != kMagic) throw Error("this is not a .npy file");
  const uint64_t version = source.read_little_endian(2, "the header") & 0xff;
  if (version < 1 || version > 3) throw Error(fmt::format("version {} of .npy is not supported", version));
  const uint64_t length = source.read_little_endian(version == 1 ? 2 : 4, "the header");
  if (length > kLongestHeader) throw Error(fmt::format("the header is damaged: it claims {} bytes", length));
  std::string header = source.read_text(length, "the header");
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');
  return header;
}

Error damaged(std::string_view key) {
  return Error{fmt::format("the header is damaged: it has no valid `{}`", key)};
}

// The text from a key's value to the header's end.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::string label = fmt::format("'{}':", key);
  const size_t at = header.find(label);
  if (at == std::string_view::npos) throw damaged(key);
  return header.substr(at + label.size());
}

std::string_view enclosed(std::string_view header, std::string_view key, char open, char close) {
  const std::string_view text = after_key(header, key);
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) throw damaged(key);
  return text.substr(1, end - 1);
}

Shape shape_of(std::string_view header) {
  Shape shape;
  for (std::string_view rest = enclosed(header, "shape", '(', ')'); !rest.empty();) {
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
    rest.remove_prefix(end - rest.data());
    if (error != std::errc{} || !(rest.empty() || rest.starts_with(','))) throw damaged("shape");
    if (!rest.empty()) rest.remove_prefix(1);
  }
  return shape;
}

bool is_fortran_order(std::string_view header) {
  const std::string_view text = after_key(header, "fortran_order");
  if (!text.starts_with("True") && !text.starts_with("False")) throw damaged("fortran_order");
  return text.starts_with("True");
}

void to_row_major(const std::byte* source, std::byte* target, const Shape& shape, size_t width) {
  const Shape strides = strides_of(shape);
  for (int64_t from = 0, count = element_count(shape); from < count; ++from) {
    int64_t to = 0;
    for (int64_t axis = 0, rest = from; rest > 0; rest /= shape[axis++]) {
      to += rest % shape[axis] * strides[axis];
    }
    std::memcpy(target + to * width, source + from * width, width);
  }
}

struct Description {
  std::string descr;
  std::optional<StoredType> type;
  Shape shape;
  bool fortran_order = false;

  bool is_big_endian() const { return descr.starts_with('>'); }
};

Description describe(ByteSource& source) {
  const std::string header = read_header(source);
  if (after_key(header, "descr").starts_with('[')) throw Error("an array of records is not supported");
  const std::string_view descr = enclosed(header, "descr", '\'', '\'');
  const bool has_order = descr.find_first_of("<>|=") == 0;
  return {std::string(descr), numpy_type(descr.substr(has_order ? 1 : 0)), shape_of(header),
          is_fortran_order(header)};
}

void require_size(const ByteSource& source, const StoredType& type, const Shape& shape) {
  const uint64_t bytes = stored_bytes(type, shape);
  source.require(bytes, fmt::format("a tensor of shape {}", to_string(shape)));
  if (source.remaining() > bytes) {
    throw Error(fmt::format("{} bytes are left over after a tensor of shape {}", source.remaining() - bytes,
                            to_string(shape)));
  }
}

// All of an array that is stored in another order of bytes or axes, put right.
class ReorderedSource : public ByteSource {
 public:
  // A tensor's pages stay untouched until they are filled, so a size that an archive only claims costs
  // nothing.
  ReorderedSource(ByteSource& source, const Description& array, const StoredType& type)
      : bytes_(Tensor::uninitialized(DType::Bool, {static_cast<int64_t>(source.remaining())})) {
    std::byte* bytes = bytes_.bytes();
    source.read(bytes, bytes_.size());
    const size_t width = type.is_complex ? type.size / 2 : type.size;
    for (int64_t at = 0; array.is_big_endian() && at < bytes_.size(); at += width) {
      std::reverse(bytes + at, bytes + at + width);
    }
    if (array.fortran_order)
      to_row_major(std::vector(bytes, bytes + bytes_.size()).data(), bytes, array.shape, type.size);
  }

  uint64_t remaining() const override { return bytes_.size() - position_; }
  void read(void* target, size_t bytes) override {
    std::copy_n(bytes_.bytes() + std::exchange(position_, position_ + bytes), bytes,
                static_cast<std::byte*>(target));
  }

 private:
  Tensor bytes_;
  size_t position_ = 0;
};

}  // namespace

Tensor read_npy(ByteSource& source) {
  const Description array = describe(source);
  if (!array.type || !array.type->fits_a_model()) {
    throw Error(fmt::format("the type `{:.20}` is not supported; save an array of floats, integers or bools",
                            array.descr));
  }
  require_size(source, *array.type, array.shape);
  if (!array.fortran_order && !array.is_big_endian()) return read_elements(source, *array.type, array.shape);
  ReorderedSource reordered(source, array, *array.type);
  return read_elements(reordered, *array.type, array.shape);
}

StoredTensor list_npy(const std::function<std::unique_ptr<ByteSource>()>& open) {
  const std::unique_ptr<ByteSource> source = open();
  const Description array = describe(*source);
  if (array.type) require_size(*source, *array.type, array.shape);
  const auto open_elements = [open, array]() -> std::unique_ptr<ByteSource> {
    std::unique_ptr<ByteSource> elements = open();
    describe(*elements);
    if (!array.type || (!array.fortran_order && !array.is_big_endian())) return elements;
    return std::make_unique<ReorderedSource>(*elements, array, *array.type);
  };
  const std::string unknown_type = array.descr + (array.fortran_order ? " in Fortran order" : "");
  return {array.type ? std::string(array.type->name) : unknown_type,
          array.type,
          array.shape,
          {{open_elements, source->remaining()}}};
}

}  // namespace detcheck
