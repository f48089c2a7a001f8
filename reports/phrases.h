#pragma once

#include <string>

#include "core/report/report.h"

// The parts of a report in words, for every format that people read.
namespace detcheck {

// "Gather, backward of `send1`"
std::string place_in_words(const Site& site);
// "nondeterministic Gather, backward of `send1`"
std::string headline(const Finding& finding);
// "8,312 of 479,712 elements; worst [17,3]: 0.2 against 0.20000005 (3 ulp, relative 2.2e-07)"
std::string size_in_words(const Difference& difference);
// "`a`, `b`, `c`, `d` and more"
std::string names_in_words(const std::vector<std::string>& names);
// "2 runs of 20 steps agree bit for bit; 4,000 ops and 80 tensors probed; 60 replays"
std::string basis_in_words(const Report& report);
// "2 errors, 1 note", or why it is inconclusive.
std::string verdict_in_words(const Report& report);
// "3 checks: 1 failed, 2 passed"
std::string verdicts_in_words(const Reports& reports);
// The fewest digits that tell it from its neighbours in float32 or float64.
std::string number_in(DType dtype, double value);

std::string errors_in_words(const SideErrors& errors);
std::string row_in_words(const InputRow& row);
std::string file_note_in_words(const FileNote& note);
std::string bisection_in_words(const Report& report);
std::string trials_in_words(const Bisection& bisection);
std::string launch_in_words(const KernelLaunch& launch);

}  // namespace detcheck
