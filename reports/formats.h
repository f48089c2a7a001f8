#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <string>

#include "core/report/report.h"
#include "reports/sections.h"

namespace detcheck {

// For a terminal: each finding, then how the runs parted, then the verdict and what it rests on.
std::string text_report(const Reports& reports, bool colour);

// Only the findings.
std::string text_of_findings(const Report& report, bool colour);

// As a terminal without colour shows them.
std::string plain_text(const std::vector<Section>& sections);

std::string json_report(const Reports& reports);

// What json_report writes for one.
nlohmann::ordered_json json_of(Report report);

// Reads what json_report wrote, in this version or another. Throws Error as "path:line: the cause".
Reports read_reports(const std::filesystem::path& path);

// One page that needs no other file. Its words need no script either; the figures do.
std::string html_report(const Reports& reports);

// A suite for each report, with a case for each finding and one for the check as a whole.
std::string junit_report(const Reports& reports);

// For a CI job's summary: CommonMark that stays under GitHub's limit of 1 MiB.
std::string markdown_report(const Reports& reports);

}  // namespace detcheck
