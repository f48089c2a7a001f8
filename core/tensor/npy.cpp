// A .npy file is a magic string, a version, a Python dictionary with its length, and the elements.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/error.h"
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

Tensor to_row_major(const Tensor& column_major) {
  const Shape& shape = column_major.shape();
  const Shape strides = strides_of(shape);
  const size_t width = size_of(column_major.dtype());
  Tensor result = Tensor::uninitialized(column_major.dtype(), shape);
  for (int64_t from = 0; from < result.size(); ++from) {
    int64_t to = 0;
    for (int64_t axis = 0, rest = from; rest > 0; rest /= shape[axis++]) {
      to += rest % shape[axis] * strides[axis];
    }
    std::memcpy(result.bytes() + to * width, column_major.bytes() + from * width, width);
  }
  return result;
}

}  // namespace

Tensor read_npy(ByteSource& source) {
  const std::string header = read_header(source);
  if (after_key(header, "descr").starts_with('[')) throw Error("an array of records is not supported");
  const std::string_view descr = enclosed(header, "descr", '\'', '\'');
  const bool has_order = descr.find_first_of("<>|=") == 0;
  const std::optional<StoredType> type = numpy_type(descr.substr(has_order ? 1 : 0));
  if (!type) {
    throw Error(
        fmt::format("the type `{:.20}` is not supported; save an array of floats, integers or bools", descr));
  }
  const bool fortran_order = is_fortran_order(header);
  const Tensor tensor = read_elements(source, *type, shape_of(header), descr.starts_with('>'));
  if (source.remaining() > 0) {
    throw Error(fmt::format("{} bytes are left over after a tensor of shape {}", source.remaining(),
                            to_string(tensor.shape())));
  }
  return fortran_order ? to_row_major(tensor) : tensor;
}

}  // namespace detcheck
