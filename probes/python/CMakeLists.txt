# The folder that detcheck puts in PYTHONPATH, laid out beside the executable.
set(folder ${PROJECT_BINARY_DIR}/python)

function(detcheck_python_library name)
  add_library(detcheck_python_${name} MODULE)
  target_link_libraries(detcheck_python_${name} PRIVATE ${ARGN})
  # The user's environment may have an older libstdc++.
  target_link_options(detcheck_python_${name} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL
                      LINKER:--gc-sections LINKER:--as-needed)
  set_target_properties(detcheck_python_${name} PROPERTIES OUTPUT_NAME ${name}
                        LIBRARY_OUTPUT_DIRECTORY ${folder}/detcheck)
  add_dependencies(detcheck_python detcheck_python_${name})
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} detcheck/*.py detcheck/*.cu)
foreach(source sitecustomize.py ${sources})
  add_custom_command(OUTPUT ${folder}/${source} DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${folder}/${source})
  list(APPEND copies ${folder}/${source})
endforeach()
add_custom_target(detcheck_python ALL DEPENDS ${copies})

detcheck_python_library(digest detcheck_digest)
target_sources(detcheck_python_digest PRIVATE native/digest.cpp native/norms.cpp native/shortcut.cpp native/calls.cpp
               native/views.cpp native/frames.cpp)
detcheck_python_library(launches)
target_sources(detcheck_python_launches PRIVATE native/launches.cpp)
detcheck_python_library(kernels detcheck_c_interface)

install(DIRECTORY ${folder} DESTINATION lib/detcheck COMPONENT tool PATTERN __pycache__ EXCLUDE)
