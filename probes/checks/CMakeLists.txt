file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(detcheck_checks STATIC ${sources})
target_compile_definitions(detcheck_checks PRIVATE DETCHECK_VERSION="${PROJECT_VERSION}")
target_link_libraries(detcheck_checks PUBLIC detcheck_core PRIVATE detcheck_trace)
