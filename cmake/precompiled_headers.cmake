# Parsing the standard library would be half of the build and of the linter's time.
# No header here may depend on NDEBUG, which the users of gRPC define.
set(common_headers
  <algorithm> <array> <atomic> <chrono> <condition_variable> <deque> <expected> <filesystem> <functional> <list> <map>
  <memory> <mutex> <optional> <ranges> <set> <span> <string> <thread> <variant> <vector>)

# Builds all the precompiled headers, which is what the linter needs.
add_custom_target(precompiled_headers)
file(CONFIGURE OUTPUT headers.cpp CONTENT "")

# A precompiled header serves only code with the same flags, so there is one for each set of them.
function(use_precompiled_headers target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ALSO;LINKS")
  get_target_property(options ${target} COMPILE_OPTIONS)
  get_target_property(is_for_module ${target} POSITION_INDEPENDENT_CODE)
  set(headers ${common_headers} ${arg_ALSO})
  string(SHA1 key "${options} ${is_for_module} ${headers}")
  string(SUBSTRING ${key} 0 8 key)
  set(shared headers_${key})
  if(NOT TARGET ${shared})
    add_library(${shared} OBJECT EXCLUDE_FROM_ALL ${CMAKE_BINARY_DIR}/headers.cpp)
    set_target_properties(${shared} PROPERTIES
      COMPILE_OPTIONS "${options}" POSITION_INDEPENDENT_CODE ${is_for_module} EXPORT_COMPILE_COMMANDS OFF)
    # Otherwise Clang refuses a header that ccache has restored.
    target_compile_options(${shared} PRIVATE "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
    target_link_libraries(${shared} PRIVATE Threads::Threads ${arg_LINKS})
    target_precompile_headers(${shared} PRIVATE ${headers})
    add_dependencies(precompiled_headers ${shared})
  endif()
  target_precompile_headers(${target} REUSE_FROM ${shared})
endfunction()

get_property(targets DIRECTORY src PROPERTY BUILDSYSTEM_TARGETS)
list(FILTER targets EXCLUDE REGEX "_messages$|^feedline-(idle|scout)$")
foreach(target IN LISTS targets ITEMS feedline-bucket feedline-simulation)
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL INTERFACE_LIBRARY)
    use_precompiled_headers(${target})
  endif()
endforeach()
use_precompiled_headers(feedline-tests ALSO <gtest/gtest.h> LINKS GTest::gtest)
