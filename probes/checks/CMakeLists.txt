file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(detcheck_checks STATIC ${sources})
set_source_files_properties(compare/diff.cpp PROPERTIES COMPILE_DEFINITIONS DETCHECK_VERSION="${PROJECT_VERSION}")
target_link_libraries(detcheck_checks PUBLIC detcheck_core PRIVATE detcheck_trace)
