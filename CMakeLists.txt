cmake_minimum_required(VERSION 3.22)
project(detcheck VERSION 0.1.0 LANGUAGES C CXX)

option(DETCHECK_TESTS "Build the tests" ON)
option(DETCHECK_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_program(CCACHE ccache)
if(CCACHE)
  # With a base directory, every checkout shares one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# A multiply and add that the compiler fuses by itself would change bits with the instruction set.
set(host_options -ffp-contract=off -fno-math-errno -fno-trapping-math
                 -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(DETCHECK_WERROR)
  list(APPEND host_options -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")
include_directories(${PROJECT_SOURCE_DIR})

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

include(cmake/cuda.cmake)

add_subdirectory(core)
add_subdirectory(probes/trace)
add_subdirectory(kernels)
add_subdirectory(probes/checks)
add_subdirectory(probes/search)
add_subdirectory(probes/live)
add_subdirectory(probes/python)
if(DETCHECK_HAS_CUDA)
  add_subdirectory(probes/cupti)
endif()
add_subdirectory(reports)
add_subdirectory(cli)
add_subdirectory(library)

if(DETCHECK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
