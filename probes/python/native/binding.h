#pragma once

#include <array>

#include "probes/python/native/objects.h"

// Turns functions that take some state, and then objects, into functions for Python.
namespace detcheck::python {

// What is left to Python, which gets None. Nothing has been done by then that it may not do again.
struct Unusual : std::exception {};

template <class Work>
PyObject* for_python(Work work) {
  try {
    return work().release();
  } catch (const Unusual&) {
    return Object::none().release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

template <class State, class... Parameters>
Object apply(Object (*function)(State&, Parameters...), PyObject* self, PyObject* const* arguments) {
  return [&]<size_t... At>(std::index_sequence<At...>) {
    return function(*static_cast<State*>(PyCapsule_GetPointer(self, nullptr)),
                    Object::share(arguments[At])...);
  }
  (std::index_sequence_for<Parameters...>());
}

template <auto Function>
constexpr PyMethodDef method(const char* name) {
  const auto entry = [](PyObject* self, PyObject* const* arguments, ptrdiff_t) {
    return for_python([&] { return apply(Function, self, arguments); });
  };
  return {name, entry, kPyFastCall, nullptr};
}

// Makes a state from `host`, and gives that the methods as attributes.
template <class State, size_t Count>
PyObject* bind(PyObject* host, std::array<PyMethodDef, Count>& methods) {
  return for_python([&] {
    const auto destroy = [](PyObject* own) {
      delete static_cast<State*>(PyCapsule_GetPointer(own, nullptr));
    };
    const Object self = Object::own(PyCapsule_New(new State(Object::share(host)), nullptr, destroy));
    for (PyMethodDef& one : methods)
      Object::share(host).set(name(one.name), Object::own(PyCFunction_NewEx(&one, self.get(), nullptr)));
    return Object::none();
  });
}

}  // namespace detcheck::python
