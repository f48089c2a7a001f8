file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(detcheck_search STATIC ${sources})
target_link_libraries(detcheck_search PUBLIC detcheck_checks)
