file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(detcheck_core STATIC ${sources})
target_link_libraries(detcheck_core PUBLIC fmt::fmt
                      PRIVATE nlohmann_json::nlohmann_json PkgConfig::LIBZIP)
if(DETCHECK_SANITIZE MATCHES address)
  set_source_files_properties(tensor/host_memory.cpp PROPERTIES COMPILE_DEFINITIONS DETCHECK_CHECKS_ADDRESSES)
endif()
