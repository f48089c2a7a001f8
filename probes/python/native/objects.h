#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "probes/python/native/python_abi.h"

namespace detcheck::python {

// The interpreter holds the exception.
struct Raised : std::exception {};

template <class Number>
Number checked(Number result) {
  if (result == -1 && PyErr_Occurred() != nullptr) throw Raised();
  return result;
}

// A counted reference, or an empty one.
class Object {
 public:
  Object() = default;
  Object(const Object& other) : pointer_(other.pointer_) { Py_IncRef(pointer_); }
  Object(Object&& other) noexcept : pointer_(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Object() {
    if (pointer_ != nullptr) Py_DecRef(pointer_);
  }

  static Object own(PyObject* result) {
    if (result == nullptr) throw Raised();
    Object object;
    object.pointer_ = result;
    return object;
  }
  static Object share(PyObject* lent) {
    Py_IncRef(lent);
    return own(lent);
  }
  static Object none() { return share(&_Py_NoneStruct); }
  static Object list() { return own(PyList_New(0)); }
  static Object of_flag(bool flag) { return share(flag ? &_Py_TrueStruct : &_Py_FalseStruct); }
  static Object of_number(int64_t number) { return own(PyLong_FromLongLong(number)); }
  static Object of_bytes(std::string_view bytes) {
    return own(PyBytes_FromStringAndSize(bytes.data(), std::ssize(bytes)));
  }
  template <class... Items>
  static Object tuple(const Items&... items) {
    return own(PyTuple_Pack(sizeof...(items), items.get()...));
  }

  PyObject* get() const { return pointer_; }
  PyObject* release() { return std::exchange(pointer_, nullptr); }
  bool operator==(const Object&) const = default;
  bool is_empty() const { return pointer_ == nullptr; }
  bool is_none() const { return pointer_ == &_Py_NoneStruct; }
  bool is_true() const { return checked(PyObject_IsTrue(pointer_)) != 0; }
  // The object keeps it alive.
  PyObject* type() const { return own(PyObject_Type(pointer_)).get(); }

  int64_t number() const { return checked(PyLong_AsLongLong(pointer_)); }
  std::string_view bytes() const {
    char* content = nullptr;
    ptrdiff_t size = 0;
    checked(PyBytes_AsStringAndSize(pointer_, &content, &size));
    return {content, static_cast<size_t>(size)};
  }

  Object attribute(const Object& name) const { return own(PyObject_GetAttr(pointer_, name.get())); }
  void set(const Object& name, const Object& value) const {
    checked(PyObject_SetAttr(pointer_, name.get(), value.get()));
  }
  template <class... Arguments>
  Object operator()(const Arguments&... arguments) const {
    return own(PyObject_CallFunctionObjArgs(pointer_, arguments.get()..., nullptr));
  }
  template <class... Arguments>
  Object call(const Object& method, const Arguments&... arguments) const {
    return own(PyObject_CallMethodObjArgs(pointer_, method.get(), arguments.get()..., nullptr));
  }

  ptrdiff_t size() const { return checked(PyObject_Size(pointer_)); }
  Object operator[](ptrdiff_t at) const { return own(PySequence_GetItem(pointer_, at)); }
  void append(const Object& item) const { checked(PyList_Append(pointer_, item.get())); }
  // Of a dict. It is empty if the key is missing.
  Object find(const Object& key) const {
    PyObject* value = PyDict_GetItem(pointer_, key.get());
    return value == nullptr ? Object() : share(value);
  }
  void put(const Object& key, const Object& value) const {
    checked(PyDict_SetItem(pointer_, key.get(), value.get()));
  }

 private:
  PyObject* pointer_ = nullptr;
};

template <class Value>
void append_bytes(std::string& text, const Value& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

inline Object name(const char* text) { return Object::own(PyUnicode_InternFromString(text)); }

}  // namespace detcheck::python
