#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

namespace detcheck {

template <class T>
std::string bytes_of(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

inline std::string npy_file(const std::string& descr, const std::string& shape, const std::string& data,
                            const std::string& fortran_order = "False") {
  const std::string header =
      "{'descr': '" + descr + "', 'fortran_order': " + fortran_order + ", 'shape': " + shape + ", }  \n";
  return "\x93NUMPY" + bytes_of<uint16_t>({1, static_cast<uint16_t>(header.size())}) + header + data;
}

inline std::string safetensors_file(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

}  // namespace detcheck
