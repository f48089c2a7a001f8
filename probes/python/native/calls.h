#pragma once

#include <unordered_set>

#include "probes/python/native/views.h"

namespace detcheck::python {

// The common case of `Observer` in observer.py: an op on dense tensors, of which there is nothing to say but
// its event. Both methods throw `Unusual` for any other.
class Calls {
 public:
  Calls(const Object& host, Views& views);

  // Gives a row (arguments, reads, targets) for each event. A foreach op has one for each position.
  Object before(const Object& op, const Object& arguments, const Object& keywords, int64_t thread);

  // The parts of an event round its `arguments`, after which come its reads and writes.
  struct Form {
    std::string_view head;
    std::string_view middle;
  };
  // Gives the events, framed. Unless `replay` is None, it is called with the bytes of the results, and gives
  // None or the results again. If those differ, they are given as a list in place of the events.
  Object after(const Object& op, const Object& rows, const Object& result, Form form, const Object& replay);

 private:
  struct Row {
    std::string key;  // Of all that is not read from memory.
    std::vector<View> reads;
    std::vector<View> targets;
  };

  void sort(const Object& value, const Object& role, Row& row);
  void add_tensor(const Object& tensor, const Object& role, Row& row);
  void collect(const Object& result, std::vector<View>& views);
  Object hash_of(const Row& row, const Object& op, const Object& arguments, const Object& keywords,
                 int64_t position);
  bool is_remarkable(const Layout& layout, std::string_view use, bool is_per_tensor) const;

  struct Names {
    Object first_list = name("first_list"), is_blank = name("is_blank"),
           is_per_tensor = name("is_per_tensor"), new_results = name("new_results"),
           positional_roles = name("positional_roles"), roles = name("roles");
  } names_;
  Views& views_;
  Object read_;
  Object update_;
  Object overwrite_;
  Object device_type_;
  Object hash_arguments_;
  Object constants_;  // Keeps those below alive.
  std::unordered_set<PyObject*> constant_addresses_;
  bool replays_;
  bool inspects_;
  std::unordered_map<std::string, Object> hashes_;
};

}  // namespace detcheck::python
