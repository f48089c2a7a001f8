find_package(doctest REQUIRED)

add_library(detcheck_test_main OBJECT main.cpp)
target_link_libraries(detcheck_test_main PUBLIC doctest::doctest)

# One executable for each folder of tests, so that a change relinks and reruns little.
function(detcheck_test_folder folder)
  string(REPLACE "/" "_" name "test_${folder}")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  # Tests are long to compile and quick to run.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE detcheck_test_main ${ARGN})
  add_test(NAME ${folder} COMMAND ${name})
endfunction()

detcheck_test_folder(core/tensor detcheck_core)
detcheck_test_folder(core/model detcheck_core)
detcheck_test_folder(probes/trace detcheck_trace)
pkg_check_modules(MPFR REQUIRED IMPORTED_TARGET mpfr)
detcheck_test_folder(core/math PkgConfig::MPFR)
detcheck_test_folder(kernels detcheck_cpu detcheck_digest)
detcheck_test_folder(core/ops detcheck_cpu)
detcheck_test_folder(probes/checks detcheck_checks)
