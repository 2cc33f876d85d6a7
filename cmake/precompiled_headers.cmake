# Parsing the standard library would be half of the build.
set(common_headers
  <algorithm> <array> <atomic> <condition_variable> <deque> <expected> <filesystem> <functional> <list> <map> <memory>
  <mutex> <optional> <ranges> <set> <span> <string> <thread> <variant> <vector> <fmt/base.h>)

# A target of its own, since the header serves only those that have all of its definitions.
file(CONFIGURE OUTPUT headers.cpp CONTENT "")
add_library(feedline_headers OBJECT ${CMAKE_BINARY_DIR}/headers.cpp)
target_link_libraries(feedline_headers PRIVATE fmt::fmt Threads::Threads)
target_precompile_headers(feedline_headers PRIVATE ${common_headers})

# The header is compiled with the common flags, so it can't serve a module's code or a target with flags of its own.
get_property(targets DIRECTORY src PROPERTY BUILDSYSTEM_TARGETS)
get_property(common_options DIRECTORY PROPERTY COMPILE_OPTIONS)
foreach(target IN LISTS targets ITEMS feedline-bucket feedline-simulation)
  get_target_property(type ${target} TYPE)
  get_target_property(options ${target} COMPILE_OPTIONS)
  get_target_property(is_for_module ${target} POSITION_INDEPENDENT_CODE)
  if(NOT type STREQUAL INTERFACE_LIBRARY AND NOT is_for_module AND options STREQUAL common_options AND NOT target STREQUAL feedline-idle)
    target_precompile_headers(${target} REUSE_FROM feedline_headers)
  endif()
endforeach()

target_precompile_headers(feedline-tests PRIVATE ${common_headers} <gtest/gtest.h>)
