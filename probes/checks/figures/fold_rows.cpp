#include "probes/checks/figures/fold_rows.h"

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

}  // namespace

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

}  // namespace detcheck
