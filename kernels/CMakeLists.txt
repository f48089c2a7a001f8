# The loops rely on the compiler's vectoriser, which -O2 holds back.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-O3>)

# Only the headers of Highway and OpenBLAS are used at build time. Loading libhwy costs milliseconds in every
# process, and OpenBLAS is opened when a native product first needs it.
add_library(detcheck_digest STATIC digest/host_digest.cpp digest/word_sums.cpp)
target_include_directories(detcheck_digest SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIRS})

add_library(detcheck_kernel_support STATIC common/module.cpp common/row_groups.cpp)
target_link_libraries(detcheck_kernel_support PUBLIC detcheck_core PRIVATE ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS cpu/*.cpp)
add_library(detcheck_cpu STATIC ${sources})
target_include_directories(detcheck_cpu SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIRS} ${OPENBLAS_INCLUDE_DIRS})
target_link_libraries(detcheck_cpu PUBLIC detcheck_kernel_support PRIVATE detcheck_digest Threads::Threads ${CMAKE_DL_LIBS})

if(DETCHECK_HAS_CUDA)
  add_subdirectory(cuda)
endif()

add_subdirectory(cluster)
add_subdirectory(library)
