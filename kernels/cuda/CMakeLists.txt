set(nvcc_options
    --generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80]
    # What keeps the bits equal to the CPU's.
    --fmad=false --ftz=false --prec-div=true --prec-sqrt=true -Xcompiler=-ffp-contract=off
    --expt-relaxed-constexpr
    # A test reads the PTX in these very objects.
    -Xfatbin=-compress=false)
if(DETCHECK_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
add_library(detcheck_cuda STATIC ${sources})
target_link_libraries(detcheck_cuda PUBLIC detcheck_kernel_support CUDA::cudart_static PRIVATE CUDA::cublas)

include(${PROJECT_SOURCE_DIR}/cmake/cudnn.cmake)
if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  set_source_files_properties(dnn.cpp PROPERTIES COMPILE_DEFINITIONS DETCHECK_HAS_CUDNN
                              INCLUDE_DIRECTORIES ${CUDNN_INCLUDE_DIR})
  target_link_libraries(detcheck_cuda PRIVATE ${CUDNN_LIBRARY})
else()
  message(NOTICE "cuDNN was not found, so native convolutions on a GPU use detcheck's own kernels")
endif()

# clang-tidy reads these sources through the emulator's build of them.
set_target_properties(detcheck_cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
