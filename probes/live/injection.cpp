#include "probes/live/injection.h"

#include <fmt/format.h>
#include <poll.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "core/base/folders.h"
#include "probes/live/codec.h"

namespace detcheck {
namespace {

std::filesystem::path probe_folder() {
  std::filesystem::path folder = installed_part("python/detcheck/_startup.py").parent_path().parent_path();
  if (!exists(folder))
    throw Error(fmt::format("detcheck's Python probe is missing from {}", folder.string()));
  if (folder.string().find(':') != std::string::npos) {
    throw Error(fmt::format("{} cannot be put in PYTHONPATH, because it has a colon", folder.string()));
  }
  return folder;
}

// PYTHONPATH, with the `detcheck` package first.
std::string python_path() {
  const char* own = std::getenv("PYTHONPATH");
  return own != nullptr && *own != '\0' ? fmt::format("{}:{}", probe_folder().string(), own)
                                        : probe_folder().string();
}

// PyTorch's own kernels, oneDNN and MKL each choose for themselves.
EnvironmentVariables variables_for_isa(const std::string& isa) {
  const auto choice = [](const char* aten, const char* onednn, const char* mkl) {
    return EnvironmentVariables{
        {"ATEN_CPU_CAPABILITY", aten}, {"ONEDNN_MAX_CPU_ISA", onednn}, {"MKL_ENABLE_INSTRUCTIONS", mkl}};
  };
  if (isa.empty()) return {};
  if (isa == "scalar") return choice("default", "SSE41", "SSE4_2");
  if (isa == "neon") return {{"ATEN_CPU_CAPABILITY", "default"}};
  if (isa == "avx2") return choice("avx2", "AVX2", "AVX2");
  if (isa == "avx512") return choice("avx512", "AVX512_CORE", "AVX512");
  throw Error(fmt::format("`{}` is not an instruction set that a program can be given", isa));
}

void require_possible(const RunSettings& settings) {
  if (const std::string& device = settings.side.device; !device.empty() && device != "cpu") {
    throw Error(fmt::format(
        "a program chooses its own device, so detcheck cannot move it to `{0}`; `run --against device={0}` "
        "replays its ops there",
        device));
  }
}

}  // namespace

Pin hash_seed_pin() {
  return {"hash seed", "", "sort each set of strings before going through it, or set PYTHONHASHSEED=0"};
}

EnvironmentVariables inject_probe(const RunSettings& settings, uint64_t entropy,
                                  const std::filesystem::path& folder) {
  require_possible(settings);
  ByteWriter out;
  protocol::Start start{.settings = settings, .working_folder = std::filesystem::current_path()};
  start.settings.entropy = entropy;
  protocol::put(out, start);
  if (!(std::ofstream(folder / "settings", std::ios::binary) << out.bytes() << std::flush)) {
    throw Error(fmt::format("cannot write in {}: {}", folder.string(), std::strerror(errno)));
  }

  EnvironmentVariables variables = variables_for_isa(settings.side.isa);
  variables["DETCHECK_PROBE"] = folder;
  variables["PYTHONPATH"] = python_path();
  // A crash would otherwise take the last output with it.
  if (!settings.watches) variables["PYTHONUNBUFFERED"] = "1";
  if (settings.pins.contains(hash_seed_pin())) variables["PYTHONHASHSEED"] = "0";
  if (settings.side.threads) {
    variables["OMP_NUM_THREADS"] = variables["MKL_NUM_THREADS"] = variables["TF_NUM_INTRAOP_THREADS"] =
        std::to_string(*settings.side.threads);
  }
  return variables;
}

std::string run_python_module(const std::string& python, const std::string& module,
                              const std::vector<std::string>& arguments) {
  std::vector<std::string> command = {python, "-m", "detcheck." + module};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Child child(command, [](const std::filesystem::path&) { return Launch{{{"PYTHONPATH", python_path()}}}; });
  for (std::array<pollfd, 2> ready{}; ready[0].revents == 0; child.read_output()) {
    ready = {{{child.status_socket(), POLLIN}, {child.output(), POLLIN}}};
    poll(ready.data(), ready.size(), -1);
  }
  child.read_status();
  while (!child.read_output().empty()) {
  }
  std::string failure = *child.failure();
  std::string output = child.last_output();
  output.erase(output.find_last_not_of('\n') + 1);
  if (failure.empty() || output.empty()) return failure;
  return output.substr(output.rfind('\n') + 1);
}

}  // namespace detcheck
