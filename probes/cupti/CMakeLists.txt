add_library(detcheck_cupti STATIC activity.cpp cuda_profiler.cpp)
target_link_libraries(detcheck_cupti PUBLIC detcheck_core CUDA::cupti PRIVATE ${CMAKE_DL_LIBS})
