file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(detcheck ${sources})
target_link_libraries(detcheck PRIVATE detcheck_bisect detcheck_cpu detcheck_cluster detcheck_live detcheck_reports detcheck_trace CLI11::CLI11)
set_target_properties(detcheck PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS detcheck DESTINATION bin COMPONENT tool)
# CLI11 is long to optimise and runs once. But the linker may choose this file's copy of a template for the
# whole program, so it gets some.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -Og
                            COMPILE_DEFINITIONS DETCHECK_VERSION="${PROJECT_VERSION}")

if(DETCHECK_HAS_CUDA)
  detcheck_device_module(cuda modules/cuda.cpp detcheck_cuda detcheck_cupti)
  add_dependencies(detcheck detcheck-cuda)
  set_target_properties(detcheck-cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS detcheck-cuda DESTINATION lib/detcheck COMPONENT tool)
endif()
