file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(detcheck_bisect STATIC ${sources})
target_link_libraries(detcheck_bisect PUBLIC detcheck_checks)
