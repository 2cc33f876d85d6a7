add_library(feedline-lock-log MODULE lock_log.cpp)
set_target_properties(feedline-lock-log PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
