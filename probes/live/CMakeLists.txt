file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(detcheck_live STATIC ${sources})
target_link_libraries(detcheck_live PUBLIC detcheck_core PRIVATE detcheck_trace)
add_dependencies(detcheck_live detcheck_python)
