pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

add_library(detcheck_trace STATIC records.cpp trace_folder.cpp trace_reader.cpp trace_writer.cpp)
target_link_libraries(detcheck_trace PUBLIC detcheck_core PRIVATE PkgConfig::ZSTD)
