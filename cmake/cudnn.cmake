# Sets CUDNN_INCLUDE_DIR and CUDNN_LIBRARY. Many machines have only the cuDNN that pip installs with PyTorch,
# whose library has no name without its version, and which must be for the toolkit's version of CUDA.
find_program(CUDNN_PYTHON python3)
execute_process(COMMAND ${CUDNN_PYTHON} -c [[
import sys, importlib.metadata as packages
print(packages.distribution("nvidia-cudnn-cu" + sys.argv[1]).locate_file("nvidia/cudnn"))]]
                        ${CUDAToolkit_VERSION_MAJOR}
                OUTPUT_VARIABLE pip_cudnn OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${pip_cudnn} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} PATHS ${pip_cudnn}
             PATH_SUFFIXES lib)
