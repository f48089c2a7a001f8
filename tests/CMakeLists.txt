find_package(doctest REQUIRED)

add_library(detcheck_test_main OBJECT main.cpp)
target_link_libraries(detcheck_test_main PUBLIC doctest::doctest)

add_custom_target(cpp_tests)

# One executable for each folder of tests, so that a change relinks and reruns little.
function(detcheck_test_folder folder)
  string(REPLACE "/" "_" name "test_${folder}")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  # Tests are long to compile and quick to run.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE detcheck_test_main ${ARGN})
  add_test(NAME ${folder} COMMAND ${name})
  add_dependencies(cpp_tests ${name})
endfunction()

detcheck_test_folder(core/tensor detcheck_core)
detcheck_test_folder(core/model detcheck_core)
detcheck_test_folder(probes/trace detcheck_trace)
pkg_check_modules(MPFR REQUIRED IMPORTED_TARGET mpfr)
detcheck_test_folder(core/math PkgConfig::MPFR)
detcheck_test_folder(kernels detcheck_cpu detcheck_digest)
detcheck_test_folder(core/ops detcheck_cpu)
detcheck_test_folder(probes/checks detcheck_checks)
detcheck_test_folder(probes/bisect detcheck_bisect)
detcheck_test_folder(kernels/library detcheck_reference detcheck_cpu)
detcheck_device_module(faulty kernels/library/faulty/module.cpp detcheck_cpu)
add_dependencies(test_kernels_library detcheck-faulty)

add_executable(print_protocol probes/live/print_protocol.cpp)
target_link_libraries(print_protocol PRIVATE detcheck_core)
add_dependencies(cpp_tests print_protocol)

add_subdirectory(emulator)
detcheck_test_folder(kernels/cuda detcheck_emulator detcheck_cpu detcheck_digest)
foreach(user test_kernels test_core_ops test_kernels_library)
  add_dependencies(${user} detcheck-emulated-cuda)
endforeach()

# CUDA's driver and CUPTI, for programs that run on the stand-in accelerator.
add_library(stand_in_driver MODULE accelerator/driver.cpp)
target_link_libraries(stand_in_driver PRIVATE detcheck_emulator)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY accelerator)

if(DETCHECK_HAS_CUDA)
  detcheck_test_folder(probes/cupti detcheck_cupti)
else()
  add_test(NAME probes/cupti COMMAND ${CMAKE_COMMAND} -E echo "skipped: no CUDA Toolkit")
  set_tests_properties(probes/cupti PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()

# What `./dev gpu` runs.
add_custom_target(gpu_checks DEPENDS detcheck test_kernels test_core_ops test_kernels_library)

# What `./dev bench` loads.
add_library(bench_product MODULE bench/product_module.cpp)
target_link_libraries(bench_product PRIVATE detcheck_cpu)

add_executable(every_float bench/every_float.cpp)
target_link_libraries(every_float PRIVATE detcheck_cpu)

# What `./dev fuzz` runs. Other builds only compile it.
if(DETCHECK_SANITIZE MATCHES fuzzer)
  add_executable(fuzz_parsers fuzz/parsers.cpp)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz_parsers OBJECT fuzz/parsers.cpp)
endif()
target_link_libraries(fuzz_parsers PRIVATE detcheck_checks detcheck_reports detcheck_trace zstd)
