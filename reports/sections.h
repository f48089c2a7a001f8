#pragma once

#include <string>
#include <vector>

#include "core/report/report.h"

// What a report says, in labelled lines. Each format that people read lays these out in its own way, so a
// line that is added here shows in all of them.
namespace detcheck {

struct Detail {
  enum class Form : uint8_t {
    Prose,    // With `names` in backticks.
    Code,     // A command or the like on each line.
    Aligned,  // Its lines are one block, whose spacing matters.
  };

  std::string_view label;
  std::vector<std::string> lines;  // Not empty.
  Form form = Form::Prose;
};

struct Section {
  std::string_view label;
  std::string title;
  std::string place;  // Of a finding.
  std::vector<Detail> details;
};

Section finding_section(const Finding& finding, const Report& report);
// These need the report to have what they describe.
Section bisection_section(const Report& report);
Section divergence_section(const Divergence& divergence);
// The verdict, and what it rests on.
Section verdict_section(const Report& report);

// Those of a bisection, a divergence and the environments that the report has.
std::vector<Section> comparison_sections(const Report& report);

}  // namespace detcheck
