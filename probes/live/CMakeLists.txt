file(GLOB sources CONFIGURE_DEPENDS *.cpp files/*.cpp)
add_library(detcheck_live STATIC ${sources})
target_link_libraries(detcheck_live PUBLIC detcheck_core PRIVATE PkgConfig::ZSTD Threads::Threads)

add_library(detcheck-file-calls MODULE files/preload/file_calls.cpp)
target_compile_options(detcheck-file-calls PRIVATE -fno-exceptions)
target_link_libraries(detcheck-file-calls PRIVATE ${CMAKE_DL_LIBS})
target_link_options(detcheck-file-calls PRIVATE LINKER:--as-needed)
set_target_properties(detcheck-file-calls PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS detcheck-file-calls DESTINATION lib/detcheck COMPONENT tool)

add_dependencies(detcheck_live detcheck_python detcheck-file-calls)
