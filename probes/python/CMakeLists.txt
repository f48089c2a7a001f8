# The folder that detcheck puts in PYTHONPATH, laid out beside the executable.
set(folder ${PROJECT_BINARY_DIR}/python)

add_library(detcheck_python_digest MODULE native/digest.cpp)
target_link_libraries(detcheck_python_digest PRIVATE detcheck_digest)
# The user's environment may have an older libstdc++.
target_link_options(detcheck_python_digest PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL
                    LINKER:--gc-sections)
set_target_properties(detcheck_python_digest PROPERTIES OUTPUT_NAME digest
                      LIBRARY_OUTPUT_DIRECTORY ${folder}/detcheck)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} detcheck/*.py)
foreach(source sitecustomize.py ${sources})
  add_custom_command(OUTPUT ${folder}/${source} DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${folder}/${source})
  list(APPEND copies ${folder}/${source})
endforeach()
add_custom_target(detcheck_python ALL DEPENDS ${copies} detcheck_python_digest)

install(DIRECTORY ${folder} DESTINATION lib/detcheck PATTERN __pycache__ EXCLUDE)
