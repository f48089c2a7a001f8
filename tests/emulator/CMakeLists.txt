# The CUDA backend's own sources, compiled for the host against the headers in include/.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
file(GLOB launchers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cpp)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)

add_library(detcheck_emulator STATIC ${kernels} ${launchers} blas.cpp dnn.cpp memory.cpp runtime.cpp threads.cpp)
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/dnn.cpp PROPERTIES COMPILE_DEFINITIONS DETCHECK_HAS_CUDNN)
target_include_directories(detcheck_emulator BEFORE PUBLIC include)
target_link_libraries(detcheck_emulator PUBLIC detcheck_kernel_support PRIVATE ${CMAKE_DL_LIBS})
# Kernels read shared memory under more than one type, and their `#pragma unroll` is for nvcc.
target_compile_options(detcheck_emulator PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
# Kernels are named from the symbol table.
set_target_properties(detcheck_emulator PROPERTIES CXX_VISIBILITY_PRESET default)
# Sanitizers cannot follow the fibers' stacks, which are all on one thread. ASan still watches device memory.
if(DETCHECK_SANITIZE)
  target_compile_options(detcheck_emulator PUBLIC -fno-sanitize=thread --param=asan-stack=0)
  set_source_files_properties(threads.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()

include(CheckCXXSourceRuns)
check_cxx_source_runs([[int main() { return __builtin_cpu_supports("fma") ? 0 : 1; }]] DETCHECK_HOST_HAS_FMA)
if(DETCHECK_HOST_HAS_FMA)
  target_compile_options(detcheck_emulator PRIVATE -mfma)  # Or each multiply-add is a call.
endif()

detcheck_device_module(emulated-cuda module.cpp detcheck_emulator)
