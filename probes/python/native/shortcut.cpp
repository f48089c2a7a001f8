// The functions that shortcut.py calls. Each gives None for what it leaves to Python.

#include "probes/python/native/calls.h"

namespace detcheck::python {
namespace {

struct Shortcut {
  explicit Shortcut(const Object& host) : views(host), calls(host, views) {}

  Views views;
  Calls calls;
};

Object before(Shortcut& shortcut, const Object& op, const Object& arguments, const Object& keywords,
              const Object& thread) {
  return shortcut.calls.before(op, arguments, keywords, thread.number());
}

Object after(Shortcut& shortcut, const Object& op, const Object& rows, const Object& result,
             const Object& head, const Object& middle, const Object& replay) {
  return shortcut.calls.after(op, rows, result, {head.bytes(), middle.bytes()}, replay);
}

Object has_met(Shortcut& shortcut, const Object& tensor) {
  return Object::of_flag(shortcut.views.is_tensor(tensor.type()) && shortcut.views.has_met(tensor));
}

// A use for each tensor, or None for one that is unusual.
Object look_at(Shortcut& shortcut, const Object& tensors, const Object& sees_ops, const Object& has_gpu) {
  Views& views = shortcut.views;
  const auto use_of = [&](const Object& tensor) {
    if (!views.is_tensor(tensor.type())) return Object::none();
    try {
      View view = sees_ops.is_true() ? views.view_of(tensor) : views.glance_at(tensor);
      // A copy from a GPU may still be filling pinned memory.
      if (view.layout->is_cpu && has_gpu.is_true()) return Object::none();
      return sees_ops.is_true() ? views.read(view, true) : views.use_without_history(view);
    } catch (const Unusual&) {
      return Object::none();
    }
  };
  Object uses = Object::list();
  for (ptrdiff_t at = 0, size = tensors.size(); at < size; ++at) uses.append(use_of(tensors[at]));
  return uses;
}

// For each row, a copy of each target: as bytes, or as a tensor.
Object copy_targets(Shortcut& shortcut, const Object& rows) {
  Object all = Object::list();
  for (ptrdiff_t position = 0, count = rows.size(); position < count; ++position) {
    const Object targets = rows[position][2];
    const Object copies = Object::list();
    for (ptrdiff_t at = 0; at < targets.size(); ++at) copies.append(shortcut.views.copy_of(targets[at]));
    all.append(copies);
  }
  return all;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] PyObject* detcheck_bind_shortcut(PyObject* host) {
  static std::array methods = {method<before>("before"), method<after>("after"), method<has_met>("has_met"),
                               method<look_at>("look_at"), method<copy_targets>("copy_targets")};
  return bind<Shortcut>(host, methods);
}

}  // namespace detcheck::python
