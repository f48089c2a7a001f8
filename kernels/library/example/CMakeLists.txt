cmake_minimum_required(VERSION 3.22)
project(segment_sum LANGUAGES CXX)

find_package(detcheck 0.1 REQUIRED)
add_executable(segment_sum segment_sum.cpp)
target_link_libraries(segment_sum PRIVATE detcheck::reference)
