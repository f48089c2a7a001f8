# The build type Demo gets a first answer soonest. The kernels are optimised as ever, and the rest only a little.
# Its precompiled headers suit neither ccache nor clang-tidy, so other builds have none.
set(headers <algorithm> <cmath> <filesystem> <fmt/format.h> <functional> <map> <memory> <optional> <ranges> <set>
            <span> <string> <unordered_map> <variant> <vector>)
target_precompile_headers(detcheck_core PRIVATE ${headers} ${PROJECT_SOURCE_DIR}/core/tensor/tensor.h)
target_precompile_headers(detcheck_checks PRIVATE ${headers} ${PROJECT_SOURCE_DIR}/core/events/target.h
                          ${PROJECT_SOURCE_DIR}/core/report/report.h)
# A target that shares them must have the same flags, or g++ may crash.
foreach(target detcheck detcheck_bisect detcheck_live detcheck_reports detcheck_trace)
  target_precompile_headers(${target} REUSE_FROM detcheck_checks)
endforeach()
