#include "core/engine/selftest.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/output_files.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "core/base/json_tree.h"
#include "core/base/text.h"
#include "core/base/write_file.h"
#include "core/math/order.h"
#include "kernels/cpu/cpu_backend.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

constexpr std::string_view kRow = "{:<34}{}\n";

JsonTree hex(uint64_t fingerprint) { return {fmt::format("{:016x}", fingerprint)}; }

class Tally {
 public:
  void test(Backend& backend) {
    const Backend::Description about = backend.describe();
    std::vector<std::string> failed;
    JsonTree::Array kernels;
    for (const SelftestResult& result : selftest(backend)) {
      if (!result.passed()) failed.push_back(result.kernel);
      kernels.push_back({JsonTree::Object{{"kernel", {result.kernel}},
                                          {"fingerprint", hex(result.fingerprint)},
                                          {"expected", hex(result.expected)}}});
    }
    print(fmt::format(kRow,
                      fmt::format("{} ({}) ", about.device, about.card.empty() ? about.isa : about.card),
                      failed.empty() ? counted(std::ssize(kernels), "kernel") + " match"
                                     : fmt::format("other bits from {}", fmt::join(failed, ", "))));
    passed_ = passed_ && failed.empty();
    devices_.push_back({JsonTree::Object{
        {"device", {about.device}}, {"isa", {about.isa}}, {"gpu", {about.card}}, {"kernels", {kernels}}}});
  }

  // A machine without a GPU passes, and says why none was tested.
  void test_every_gpu() {
    for (int ordinal = 0;; ++ordinal) {
      std::shared_ptr<Backend> backend;
      try {
        backend = open_gpu(ordinal == 0 ? "cuda" : fmt::format("cuda:{}", ordinal));
      } catch (const Error& error) {
        if (ordinal == 0) print(fmt::format(kRow, "cuda", "not tested; " + printable(error.what())));
        return;
      }
      test(*backend);
    }
  }

  bool passed() const { return passed_; }

  JsonTree json() const {
    return {JsonTree::Object{{"format", {int64_t{1}}},
                             {"numerics", {int64_t{order::kNumericsVersion}}},
                             {"verdict", {std::string(passed_ ? "pass" : "fail")}},
                             {"devices", {devices_}}}};
  }

 private:
  bool passed_ = true;
  JsonTree::Array devices_;
};

}  // namespace

int selftest_command(const Arguments& arguments) {
  require_safe_outputs(arguments);
  const std::string& device = arguments.device;
  if (!device.empty()) check_device_name(device);
  Tally tally;
  if (device.empty() || device == "cpu") {
    for (const std::string& isa : available_isas()) tally.test(*make_cpu_backend(available_threads(), isa));
  } else {
    tally.test(*open_gpu(device));
  }
  if (device.empty()) tally.test_every_gpu();
  print(fmt::format("{} the bits of numerics version {}\n",
                    tally.passed() ? "pass: every kernel gives" : "fail: not every kernel gives",
                    order::kNumericsVersion));
  if (!arguments.json.empty()) write_file(arguments.json, {to_json(tally.json()), "\n"});
  return tally.passed() ? kExitPass : kExitFail;
}

}  // namespace detcheck
