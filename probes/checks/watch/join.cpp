#include <algorithm>

#include "probes/checks/reading/ranks.h"
#include "probes/checks/watch/bad_step.h"
#include "probes/checks/watch/watch.h"

namespace detcheck {
namespace {

Ranks ranks_of(const Course& course) {
  return {.count = course.ranks_in_job, .seen = {course.ranks.begin(), course.ranks.end()}};
}

bool are_parts_of_one_job(const Report& first, const Report& second) {
  if (!first.course || !second.course || first.course->job.empty()) return false;
  const auto is_in_first = [&](int rank) { return std::ranges::count(first.course->ranks, rank) > 0; };
  return first.course->job == second.course->job && std::ranges::none_of(second.course->ranks, is_in_first);
}

// All machines see a bad step, and the one that it began on knows most.
bool says_more(const Finding& own, const Finding& other) {
  const auto knowledge = [](const Finding& one) {
    return std::tuple(!is_from_another_rank(one), !one.site.op.empty() || !one.approximate,
                      one.row.has_value());
  };
  return knowledge(own) > knowledge(other);
}

void add(std::vector<Finding>& findings, const std::vector<Finding>& others) {
  const auto are_rivals = [](const Finding& a, const Finding& b) {
    const bool is_spike = a.kind == FindingKind::Spike;
    return a.step == b.step && (is_spike == (b.kind == FindingKind::Spike) ||
                                a.kind == FindingKind::Transient || b.kind == FindingKind::Transient);
  };
  const std::vector<Finding> own = findings;
  std::erase_if(findings, [&](const Finding& one) {
    return std::ranges::any_of(
        others, [&](const Finding& other) { return are_rivals(one, other) && says_more(other, one); });
  });
  std::ranges::copy_if(others, std::back_inserter(findings), [&](const Finding& other) {
    return std::ranges::none_of(own, [&](const Finding& one) {
      return are_rivals(one, other) && !says_more(other, one) &&
             (says_more(one, other) || id_of(one) == id_of(other));
    });
  });
  std::ranges::stable_sort(findings, {},
                           [](const Finding& one) { return std::pair(one.severity, one.step); });
}

void join(Report& whole, Course& course, const Report& part, const Course& other) {
  whole.coverage.not_seen.erase(unseen_of_watched(ranks_of(course)));
  whole.coverage.not_seen.insert(part.coverage.not_seen.begin(), part.coverage.not_seen.end());
  whole.coverage.not_seen.erase(unseen_of_watched(ranks_of(other)));
  course.ranks.insert(course.ranks.end(), other.ranks.begin(), other.ranks.end());
  std::ranges::sort(course.ranks);
  if (!ranks_of(course).are_all_seen()) whole.coverage.not_seen.insert(unseen_of_watched(ranks_of(course)));
  add(whole.findings, part.findings);
  whole.coverage.streams += part.coverage.streams;
  whole.coverage.probes += part.coverage.probes;
  whole.coverage.replays += part.coverage.replays;
  whole.coverage.ops = std::max(whole.coverage.ops, part.coverage.ops);
  if (whole.inconclusive.empty()) whole.inconclusive = part.inconclusive;
}

}  // namespace

Reports join_watched(Reports reports) {
  Reports joined;
  for (Report& report : reports) {
    const auto whole =
        std::ranges::find_if(joined, [&](const Report& one) { return are_parts_of_one_job(one, report); });
    if (whole != joined.end() && whole->course && report.course) {
      join(*whole, *whole->course, report, *report.course);
    } else {
      joined.push_back(std::move(report));
    }
  }
  return joined;
}

}  // namespace detcheck
