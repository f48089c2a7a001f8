# The build type Demo gets a first answer soonest. The kernels are optimised as ever, and the rest only a little.
# Its precompiled headers suit neither ccache nor clang-tidy, so other builds have none.
set(common <algorithm> <cmath> <filesystem> <fmt/format.h> <functional> <map> <memory> <optional> <set>
           <span> <string> <unordered_map> <variant> <vector> ${PROJECT_SOURCE_DIR}/core/tensor/tensor.h)
set(above_core ${common} ${PROJECT_SOURCE_DIR}/core/events/target.h ${PROJECT_SOURCE_DIR}/core/report/report.h)
target_precompile_headers(detcheck_core PRIVATE ${common})
target_precompile_headers(detcheck_checks PRIVATE ${above_core})
target_precompile_headers(detcheck PRIVATE ${above_core})

# A target that shares them must have the same flags, or g++ may crash.
foreach(target detcheck_bisect detcheck_live detcheck_reports detcheck_trace)
  target_precompile_headers(${target} REUSE_FROM detcheck_checks)
endforeach()
