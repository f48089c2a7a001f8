include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# It has no loops for the vectoriser.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O2>)

# The Python package has its own copy of this part.
add_library(detcheck_c_interface OBJECT kernels.cpp views.cpp)
target_include_directories(detcheck_c_interface SYSTEM PUBLIC ${DLPACK_INCLUDE_DIR})
target_link_libraries(detcheck_c_interface PUBLIC detcheck_cpu)

add_library(detcheck_reference SHARED reference.cpp)
target_link_libraries(detcheck_reference PRIVATE detcheck_c_interface detcheck_digest)
target_link_options(detcheck_reference PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
target_include_directories(detcheck_reference INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(detcheck_reference INTERFACE cxx_std_17)
set_target_properties(detcheck_reference PROPERTIES EXPORT_NAME reference VERSION ${PROJECT_VERSION} SOVERSION 0)

# So that lint sees it. A test builds it against the installed library.
add_executable(library_example EXCLUDE_FROM_ALL example/segment_sum.cpp)
target_link_libraries(library_example PRIVATE detcheck_reference)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/detcheck)
install(TARGETS detcheck_reference EXPORT detcheck COMPONENT library)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT library)
install(EXPORT detcheck NAMESPACE detcheck:: FILE detcheckConfig.cmake DESTINATION ${package} COMPONENT library)
write_basic_package_version_file(detcheckConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/detcheckConfigVersion.cmake DESTINATION ${package} COMPONENT library)
