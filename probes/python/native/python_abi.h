#pragma once

#include <cstddef>
#include <cstdint>

// The little of CPython's stable ABI that the probe uses, so that one build serves every interpreter and
// takes no headers. Objects are opaque.
// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier)
extern "C" {

struct PyObject;

struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* arguments, ptrdiff_t count);
  int flags;
  const char* documentation;
};
constexpr int kPyFastCall = 0x80;

extern PyObject _Py_NoneStruct, _Py_TrueStruct, _Py_FalseStruct;
extern PyObject PyFloat_Type, PyList_Type, PyLong_Type, PyTuple_Type, PyUnicode_Type;

void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* PyErr_Occurred();
int PyErr_ExceptionMatches(PyObject* type);
void PyErr_Clear();
PyObject* PyErr_NoMemory();
extern PyObject* PyExc_Exception;

// These give new references.
PyObject* PyObject_Type(PyObject*);
PyObject* PyObject_GetAttr(PyObject*, PyObject* name);
PyObject* PyObject_CallFunctionObjArgs(PyObject* function, ...);
PyObject* PyObject_CallMethodObjArgs(PyObject*, PyObject* name, ...);
PyObject* PyObject_GetItem(PyObject*, PyObject* key);
PyObject* PySequence_GetItem(PyObject*, ptrdiff_t at);
PyObject* PyBytes_FromStringAndSize(const char*, ptrdiff_t);
PyObject* PyLong_FromLongLong(long long);
PyObject* PyUnicode_InternFromString(const char*);
PyObject* PyList_New(ptrdiff_t);
PyObject* PyTuple_Pack(ptrdiff_t, ...);
PyObject* PyCapsule_New(void* pointer, const char* name, void (*destroy)(PyObject*));
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);

// These lend theirs.
PyObject* PyEval_GetFrame();
PyObject* PyDict_GetItem(PyObject*, PyObject* key);
int PyDict_Next(PyObject*, ptrdiff_t* position, PyObject** key, PyObject** value);

int PyObject_SetAttr(PyObject*, PyObject* name, PyObject* value);
int PyObject_IsTrue(PyObject*);
ptrdiff_t PyObject_Size(PyObject*);
int PyList_Append(PyObject*, PyObject* item);
int PyDict_SetItem(PyObject*, PyObject* key, PyObject* value);
void PyDict_Clear(PyObject*);
int PyBytes_AsStringAndSize(PyObject*, char** content, ptrdiff_t* size);
const char* PyUnicode_AsUTF8AndSize(PyObject*, ptrdiff_t* size);
long long PyLong_AsLongLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
void* PyCapsule_GetPointer(PyObject*, const char* name);

}  // extern "C"
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)
