#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "core/report/report.h"

namespace detcheck {

std::string json_report(const Reports& reports);

// What json_report writes for one.
nlohmann::ordered_json json_of(Report report);

// Reads what json_report wrote, in this version or another. Throws Error as "path:line: the cause".
Reports read_reports(const std::filesystem::path& path);

}  // namespace detcheck
