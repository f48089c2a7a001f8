#include "probes/checks/figures/neighbourhood.h"

#include <algorithm>
#include <set>

namespace detcheck {
namespace {

constexpr size_t kMostOfPath = 12;
constexpr int kHops = 2;
constexpr size_t kMostInHop = 3;

// The places that read each one's results.
std::vector<std::vector<int>> readers_of(const Places& places) {
  std::vector<std::vector<int>> readers(places.size());
  for (int place = 0; place < std::ssize(places); ++place) {
    for (const int input : places[place].inputs) readers[input].push_back(place);
  }
  return readers;
}

template <class Neighbours>
void walk(int start, const Places& places, Neighbours neighbours_of, std::set<int>& chosen) {
  std::vector<int> hop = {start};
  for (int hops = 0; hops < kHops; ++hops) {
    std::vector<int> next;
    for (const int place : hop) {
      for (const int neighbour : neighbours_of(place)) {
        if (!chosen.contains(neighbour) && std::ranges::count(next, neighbour) == 0)
          next.push_back(neighbour);
      }
    }
    // A NaN's way matters most, and then the phase of the finding.
    std::ranges::stable_sort(next, {}, [&](int place) {
      return std::pair(!places[place].first_nonfinite, places[place].group != places[start].group);
    });
    next.resize(std::min(next.size(), kMostInHop));
    chosen.insert(next.begin(), next.end());
    hop = std::move(next);
  }
}

}  // namespace

Graph graph_around(const std::vector<int>& path, const Places& places) {
  const std::vector<std::vector<int>> readers = readers_of(places);
  std::set<int> chosen;
  const auto inputs_of = [&](int place) -> const std::vector<int>& { return places[place].inputs; };
  const auto outputs_of = [&](int place) -> const std::vector<int>& { return readers[place]; };
  chosen.insert(path.front());
  walk(path.front(), places, inputs_of, chosen);
  walk(path.front(), places, outputs_of, chosen);
  chosen.insert(path.begin(), path.begin() + static_cast<int64_t>(std::min(path.size(), kMostOfPath)));

  Graph graph;
  const auto position_of = [&](int place) {
    return static_cast<int>(std::distance(chosen.begin(), chosen.find(place)));
  };
  for (const int place : chosen) {
    std::set<int> others(readers[place].begin(), readers[place].end());
    for (const int input : places[place].inputs) {
      others.insert(input);
      if (chosen.contains(input)) graph.edges.push_back({position_of(input), position_of(place)});
    }
    const Site& site = *places[place].site;
    graph.nodes.push_back(
        {site.node, site.op, site.phase, site.source, places[place].first_nonfinite,
         std::ranges::count_if(others, [&](int other) { return !chosen.contains(other); })});
  }
  return graph;
}

}  // namespace detcheck
