#include "probes/python/native/calls.h"

#include <algorithm>
#include <cstring>

#include "core/tensor/digest.h"

namespace detcheck::python {
namespace {

constexpr size_t kMostHashes = 1 << 14;

bool is_list(const Object& value) { return value.type() == &PyList_Type || value.type() == &PyTuple_Type; }

Digest digest_in(std::string_view use) {
  Digest digest;
  std::memcpy(&digest, use.data() + use.size() - sizeof(Digest), sizeof(Digest));
  return digest;
}

}  // namespace

Calls::Calls(const Object& host, Views& views)
    : views_(views),
      read_(host.attribute(name("roles"))[0]),
      update_(host.attribute(name("roles"))[1]),
      overwrite_(host.attribute(name("roles"))[2]),
      device_type_(host.attribute(name("device_type"))),
      hash_arguments_(host.attribute(name("hash_arguments"))),
      constants_(host.attribute(name("constants"))),
      replays_(host.attribute(name("replays")).is_true()),
      inspects_(host.attribute(name("inspects")).is_true()) {
  for (ptrdiff_t at = 0; at < constants_.size(); ++at) constant_addresses_.insert(constants_[at].get());
}

void Calls::add_tensor(const Object& tensor, const Object& role, Row& row) {
  View view = views_.view_of(tensor);
  if (role == update_ || role == overwrite_) row.targets.push_back(view);
  if (role == read_ || role == update_) {
    row.key += 'r';
    row.reads.push_back(std::move(view));
  } else {
    append_bytes(row.key += 't', view.layout->shape.size());
    row.key += view.layout->shape;
  }
}

void Calls::sort(const Object& value, const Object& role, Row& row) {
  PyObject* const type = value.type();
  if (views_.is_tensor(type)) {
    add_tensor(value, role, row);
  } else if (type == &PyLong_Type) {
    const int64_t number = PyLong_AsLongLong(value.get());
    if (number == -1 && PyErr_Occurred() != nullptr) {
      PyErr_Clear();
      throw Unusual();
    }
    append_bytes(row.key += 'i', number);
  } else if (type == &PyFloat_Type) {
    append_bytes(row.key += 'f', PyFloat_AsDouble(value.get()));
  } else if (type == &PyList_Type || type == &PyTuple_Type) {
    append_bytes(row.key += 'l', value.size());
    for (ptrdiff_t at = 0, size = value.size(); at < size; ++at) sort(value[at], role, row);
  } else if (constant_addresses_.contains(value.get())) {
    append_bytes(row.key += 'c', reinterpret_cast<uintptr_t>(value.get()));
  } else if (type == &PyUnicode_Type) {
    ptrdiff_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(value.get(), &size);
    if (text == nullptr) throw Raised();
    append_bytes(row.key += 's', size);
    row.key.append(text, size);
  } else if (type != device_type_.get()) {
    throw Unusual();
  }
}

Object Calls::hash_of(const Row& row, const Object& op, const Object& arguments, const Object& keywords,
                      int64_t position) {
  if (const auto known = hashes_.find(row.key); known != hashes_.end()) return known->second;
  Object hash = hash_arguments_(op, arguments, keywords, Object::of_number(position));
  if (hash.is_none()) throw Unusual();
  if (hashes_.size() >= kMostHashes) hashes_.clear();
  return hashes_[row.key] = std::move(hash);
}

Object Calls::before(const Object& op, const Object& arguments, const Object& keywords, int64_t thread) {
  std::vector<std::pair<Object, Object>> given;  // With their roles.
  given.reserve(arguments.size() + keywords.size());
  const Object roles = op.attribute(names_.positional_roles);
  for (ptrdiff_t at = 0, size = arguments.size(); at < size; ++at)
    given.emplace_back(arguments[at], roles[at]);
  PyObject* keyword = nullptr;
  PyObject* argument = nullptr;
  for (ptrdiff_t at = 0; PyDict_Next(keywords.get(), &at, &keyword, &argument) != 0;)
    given.emplace_back(Object::share(argument), op.attribute(names_.roles).find(Object::share(keyword)));

  const bool is_per_tensor = op.attribute(names_.is_per_tensor).is_true();
  Object rows = Object::list();
  Row row;
  for (ptrdiff_t position = 0,
                 count = is_per_tensor ? arguments[op.attribute(names_.first_list).number()].size() : 1;
       position < count; ++position) {
    row.key.clear();
    row.reads.clear();
    row.targets.clear();
    append_bytes(row.key, reinterpret_cast<uintptr_t>(op.get()));
    for (const auto& [value, role] : given) {
      if (!is_per_tensor || !is_list(value)) {
        sort(value, role, row);
      } else if (row.key += 'p'; position < value.size()) {
        sort(value[position], role, row);
      } else {
        row.key += '-';
      }
    }
    const Object targets = Object::list();
    for (const View& target : row.targets) {
      // An elementwise op can race only with itself, through a target that overlaps an operand.
      const auto overlaps = [&](const View& read) {
        return read.storage == target.storage && read.layout != target.layout;
      };
      if (!target.layout->is_dense || !views_.is_own(target, thread) ||
          (replays_ && std::ranges::any_of(row.reads, overlaps))) {
        throw Unusual();
      }
      targets.append(target.tensor);
    }
    const Object hash = hash_of(row, op, arguments, keywords, position);
    const Object reads = Object::list();
    for (const View& read : row.reads) reads.append(views_.read(read, replays_ || inspects_));
    rows.append(Object::tuple(hash, reads, targets));
  }
  return rows;
}

void Calls::collect(const Object& result, std::vector<View>& views) {
  PyObject* const type = result.type();
  if (views_.is_tensor(type)) {
    views.push_back(views_.view_of(result));
  } else if (type == &PyList_Type || type == &PyTuple_Type) {
    for (ptrdiff_t at = 0, size = result.size(); at < size; ++at) collect(result[at], views);
  } else if (type != &PyFloat_Type && type != &PyLong_Type && !constant_addresses_.contains(result.get())) {
    throw Unusual();
  }
}

bool Calls::is_remarkable(const Layout& layout, std::string_view use, bool is_per_tensor) const {
  // A digest that is still on its device has a mark, with a negative count.
  const Digest digest = digest_in(use);
  const bool is_pending = digest.nans < 0 || digest.infs < 0;
  const bool could_be_loss = layout.is_number && !is_per_tensor;
  return could_be_loss || (replays_ && layout.is_narrow) || (is_pending ? inspects_ : !digest.finite());
}

Object Calls::after(const Object& op, const Object& rows, const Object& result, Form form,
                    const Object& replay) {
  const bool is_per_tensor = op.attribute(names_.is_per_tensor).is_true();
  const bool is_blank = op.attribute(names_.is_blank).is_true();
  const bool has_new_results = op.attribute(names_.new_results).is_true();
  std::string events;
  std::string event;
  std::vector<View> written;
  std::vector<Object> uses;
  for (ptrdiff_t position = 0, count = rows.size(); position < count; ++position) {
    const Object row = rows[position];
    const Object reads = row[1];
    written.clear();
    collect(row[2], written);
    if (has_new_results) collect(is_per_tensor ? result[position] : result, written);
    if (reads.size() == 0 && written.empty()) continue;

    event.assign(form.head).append(row[0].bytes()).append(form.middle);
    append_bytes(event, reads.size());
    for (ptrdiff_t at = 0, size = reads.size(); at < size; ++at) event += reads[at].bytes();
    append_bytes(event, written.size());
    uses.clear();
    for (View& view : written) {
      event += uses.emplace_back(views_.wrote(view, is_blank)).bytes();
      if (is_remarkable(*view.layout, uses.back().bytes(), is_per_tensor)) throw Unusual();
    }
    append_bytes(events, event.size());
    events += event;
  }
  if (replay.is_none()) return Object::of_bytes(events);

  int64_t bytes = 0;
  for (const View& view : written) bytes += view.layout->bytes;
  const Object again = written.empty() ? Object::none() : replay(Object::of_number(bytes));
  if (again.is_none()) throw Unusual();
  std::vector<View> others;
  collect(again, others);
  const auto is_same = [&](size_t at) {
    return others[at].layout->shape == written[at].layout->shape &&
           uses[at].bytes().ends_with(views_.digest_of(others[at]));
  };
  bool repeats = others.size() == written.size();
  for (size_t at = 0; repeats && at < others.size(); ++at) repeats = is_same(at);
  if (repeats) return Object::of_bytes(events);
  Object tensors = Object::list();
  for (const View& other : others) tensors.append(other.tensor);
  return tensors;
}

}  // namespace detcheck::python
