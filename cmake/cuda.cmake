# Sets DETCHECK_HAS_CUDA, and enables the language if the toolkit is there.
option(DETCHECK_CUDA "Build the CUDA module if the toolkit is found" ON)

set(DETCHECK_HAS_CUDA OFF)
if(DETCHECK_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  if(TARGET CUDA::cupti AND TARGET CUDA::cublas AND TARGET CUDA::cudart_static)
    set(DETCHECK_HAS_CUDA ON)
  else()
    message(NOTICE "No CUDA Toolkit 12 or later with cuBLAS and CUPTI was found, so `--device cuda` is not built")
  endif()
endif()

if(DETCHECK_HAS_CUDA)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  enable_language(CUDA)
  # CMake before 3.25.2 does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  set(CMAKE_CUDA_ARCHITECTURES OFF)  # kernels/cuda names them, in a form that compiles each source once.
endif()

# The module that `--device DEVICE` loads from beside the executable, or from lib/detcheck once installed.
function(detcheck_device_module device source)
  add_library(detcheck-${device} MODULE ${source})
  target_link_libraries(detcheck-${device} PRIVATE ${ARGN})
  target_link_options(detcheck-${device} PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
  set_target_properties(detcheck-${device} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()
