// The walk over the stack that places.py makes for each op.

#include <unordered_map>
#include <vector>

#include "probes/python/native/binding.h"

namespace detcheck::python {
namespace {

enum class Owner : uint8_t { User, Library, Runtime };

// `host` is a `_Walker` of places.py.
struct Walker {
  explicit Walker(const Object& host)
      : owner_of(host.attribute(name("owner_of"))),
        stack_of(host.attribute(name("stack_of"))),
        module_call(host.attribute(name("module_call"))),
        backward_call(host.attribute(name("backward_call"))),
        call_from_past(host.attribute(name("call_from_past"))),
        most_users(host.attribute(name("most_frames"))[0].number()),
        most_libraries(host.attribute(name("most_frames"))[1].number()) {}

  Owner owner_of_code(const Object& code) {
    if (const auto known = owners.find(code.get()); known != owners.end()) return known->second.first;
    const auto owner = static_cast<Owner>(owner_of(code).number());
    owners[code.get()] = {owner, code};
    return owner;
  }

  Object local(const Object& frame, const Object& variable) const {
    return Object::own(PyObject_GetItem(frame.attribute(f_locals).get(), variable.get()));
  }

  Object owner_of, stack_of, module_call, backward_call, call_from_past;
  int64_t most_users, most_libraries;
  Object f_back = name("f_back"), f_code = name("f_code"), f_lasti = name("f_lasti"),
         f_lineno = name("f_lineno"), f_locals = name("f_locals"), past = name("past"), self = name("self");
  // It keeps alive the code whose addresses are in the keys of `stacks`.
  std::unordered_map<PyObject*, std::pair<Owner, Object>> owners;
  std::unordered_map<std::string, Object> stacks;
};

// Gives what `stack_of` makes of the frames that count, and the innermost module that is being called, or
// None.
Object walk(Walker& walker, const Object& within_backward) {
  constexpr size_t kMostCodes = 1 << 16;
  if (walker.owners.size() >= kMostCodes) {
    walker.stacks.clear();
    walker.owners.clear();
  }
  std::string key;
  std::vector<Object> frames;
  Object module = Object::none();
  int64_t users = 0;
  int64_t libraries = 0;
  bool is_past = false;
  for (Object frame = Object::share(PyEval_GetFrame()); !frame.is_none();) {
    const Object code = frame.attribute(walker.f_code);
    const Owner owner = walker.owner_of_code(code);
    if (code == walker.backward_call && within_backward.is_true()) break;
    if (code == walker.call_from_past && !is_past) {
      frame = walker.local(frame, walker.past);
      is_past = true;
      continue;
    }
    if (code == walker.module_call && module.is_none()) module = walker.local(frame, walker.self);
    if (owner == Owner::User ? users < walker.most_users
                             : owner == Owner::Library && users == 0 && libraries < walker.most_libraries) {
      ++(owner == Owner::User ? users : libraries);
      // The line takes a search, and the instruction does not.
      append_bytes(key, reinterpret_cast<uintptr_t>(code.get()));
      append_bytes(key, is_past ? -frame.attribute(walker.f_lineno).number()
                                : frame.attribute(walker.f_lasti).number());
      frames.push_back(frame);
    }
    frame = frame.attribute(walker.f_back);
  }
  if (const auto known = walker.stacks.find(key); known != walker.stacks.end())
    return Object::tuple(known->second, module);
  const Object listed = Object::list();
  for (const Object& frame : frames) listed.append(frame);
  const Object stack = walker.stack_of(listed, users > 0 ? Object::of_number(libraries) : Object::none());
  return Object::tuple(walker.stacks[key] = stack, module);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] PyObject* detcheck_bind_walker(PyObject* host) {
  static std::array methods = {method<walk>("walk")};
  return bind<Walker>(host, methods);
}

}  // namespace detcheck::python
