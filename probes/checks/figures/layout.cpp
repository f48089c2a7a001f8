#include "probes/checks/figures/layout.h"

#include <algorithm>
#include <map>

namespace detcheck {
namespace {

constexpr size_t kMostRows = 150;
constexpr size_t kEarliestInGroup = 5;
constexpr int64_t kRowsInFoldedGroup = 12;

// Each group's places, in the order that they were met.
using Groups = std::map<StepMap::Group, std::vector<int>>;

void add_earliest(std::vector<int> group, const Places& places, std::set<int>& alone) {
  std::erase_if(group, [&](int place) { return !places[place].first_amiss; });
  std::ranges::stable_sort(group, {}, [&](int place) { return places[place].first_amiss; });
  group.resize(std::min(group.size(), kEarliestInGroup));
  alone.insert(group.begin(), group.end());
}

StepMap::Row row_of(const std::vector<int>& members, const Places& places, const StepGrid& grid) {
  const Place& first = places[members.front()];
  StepMap::Row row{.group = first.group, .name = first.name, .count = std::ssize(members)};
  if (row.count > 1) row.last = places[members.back()].name;
  if (row.count == 1 && first.site != nullptr) row.op = first.site->op;
  std::vector<StepGrid::Marks> marks(grid.columns().size());
  for (const int member : members) {
    const std::optional<int64_t>& amiss = places[member].first_amiss;
    if (amiss) row.first_amiss = std::min(*amiss, row.first_amiss.value_or(*amiss));
    for (size_t column = 0; column < marks.size(); ++column) marks[column] |= grid.at(member, column);
  }
  for (const StepGrid::Marks cell : marks) row.cells += letter_of(cell);
  return row;
}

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

std::vector<int> places_of(const Finding& finding, const Places& places) {
  std::vector<int> found;
  const auto add = [&](const Site& site) {
    const auto place = std::ranges::find_if(places, [&](const Place& other) { return other.has(site); });
    if (place != places.end()) found.push_back(static_cast<int>(place - places.begin()));
  };
  add(finding.site);
  if (found.empty()) return found;
  for (const ChainLink& link : finding.chain) add(link.site);
  return found;
}

StepMap map_of(const Places& places, const StepGrid& grid, std::set<int> blamed) {
  Groups groups;
  for (int place = 0; place < std::ssize(places); ++place) groups[places[place].group].push_back(place);
  std::set<int> alone = std::move(blamed);
  StepMap map{grid.columns()};
  for (const auto& [name, group] : groups) {
    add_earliest(group, places, alone);
    const int64_t most_in_row =
        places.size() <= kMostRows ? 1 : (std::ssize(group) - 1) / kRowsInFoldedGroup + 1;
    std::vector<int> members;
    for (size_t i = 0; i < group.size(); ++i) {
      members.push_back(group[i]);
      const bool ends = i + 1 == group.size() || alone.contains(group[i]) || alone.contains(group[i + 1]);
      if (!ends && std::ssize(members) < most_in_row) continue;
      StepMap::Row row = row_of(members, places, grid);
      const bool is_blank = row.cells.find_first_not_of('.') == std::string::npos;
      if (!is_blank || alone.contains(group[i])) map.rows.push_back(std::move(row));
      members.clear();
    }
  }
  return map;
}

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
