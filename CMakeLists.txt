cmake_minimum_required(VERSION 3.28)
project(feedline VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

# Designated initializers leave out the fields whose defaults are right, hence the one exception.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Werror
                    -Wno-missing-field-initializers)
add_link_options(LINKER:--as-needed)
include_directories(src)

include(cmake/dependencies.cmake)
include(cmake/messages.cmake)
include(cmake/folders.cmake)

add_subdirectory(src)
add_subdirectory(bench/bucket)
add_subdirectory(bench/lock_log)
add_subdirectory(bench/simulation)
add_subdirectory(tests)

include(cmake/precompiled_headers.cmake)
