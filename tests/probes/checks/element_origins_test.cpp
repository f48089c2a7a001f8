#include "probes/checks/nonfinite/element_origins.h"

#include <doctest/doctest.h>

namespace detcheck {
namespace {

ElementOrigins marked_by(const std::string& node, Link::Kind kind = Link::Kind::Born) {
  ElementOrigins origins;
  origins.add_everywhere(std::make_shared<Link>(Link{.kind = kind, .site = intern({.node = node})}));
  return origins;
}

std::string nodes_at(const ElementOrigins& origins, int64_t element) {
  std::string nodes;
  for (size_t i = 0; i < origins.links().size(); ++i) {
    if ((origins.at(element) >> i & 1U) != 0) nodes += origins.links()[i]->site->node;
  }
  return nodes;
}

TEST_CASE("a write through a strided view marks only its elements") {
  ElementOrigins storage;
  storage.write_view({.shape = {2, 3}}, marked_by("a"));
  storage.write_view({.shape = {2}, .offset = 1, .strides = {3}, .whole = false}, marked_by("b"));
  const ElementOrigins transposed = storage.of_view({.shape = {3, 2}, .strides = {1, 3}});
  std::string nodes;
  for (int64_t element = 0; element < 6; ++element) nodes += nodes_at(transposed, element);
  CHECK(nodes == "aabbaa");

  storage.write_view({.shape = {2, 3}}, marked_by("c"));
  CHECK(nodes_at(storage, 1) == "c");
}

TEST_CASE("a fault is not crowded out by masks") {
  ElementOrigins origins;
  for (int i = 0; i < 90; ++i)
    origins.add_everywhere(marked_by(std::to_string(i), Link::Kind::Constant).links()[0]);
  origins.add_everywhere(marked_by("fault").links()[0]);
  CHECK(nodes_at(origins, 0).find("fault") != std::string::npos);
}

}  // namespace
}  // namespace detcheck
