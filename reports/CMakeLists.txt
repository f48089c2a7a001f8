file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(detcheck_reports STATIC ${sources})
target_link_libraries(detcheck_reports PUBLIC detcheck_core PRIVATE nlohmann_json::nlohmann_json)
