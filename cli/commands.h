#pragma once

#include "cli/arguments.h"

// Each returns the exit status, or throws Error.
namespace detcheck {

constexpr int kExitPass = 0;
constexpr int kExitFail = 1;
constexpr int kExitCannotTell = 2;

int run_command(const Arguments& arguments);
int record_command(const Arguments& arguments);
int diff_command(const Arguments& arguments);
int bisect_command(const Arguments& arguments);
int report_command(const Arguments& arguments);
int resume_command(const Arguments& arguments);
int compare_command(const Arguments& arguments);
int watch_command(const Arguments& arguments);
int import_command(const Arguments& arguments);
int init_command(const Arguments& arguments);
int ops_command(const Arguments& arguments);
int selftest_command(const Arguments& arguments);

}  // namespace detcheck
