file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(feedline-tests ${sources} support/memory_bucket.cpp)
target_include_directories(feedline-tests PRIVATE .)
target_compile_definitions(feedline-tests PRIVATE FEEDLINE_GOLDEN="${CMAKE_CURRENT_SOURCE_DIR}/golden")
link_folders(feedline-tests write hub_cache cluster/data cluster/preload cluster/locks cluster/unsent volumes tables/encodings frontends/s3 frontends/snapshotter
  kubernetes/tenants app/commands)
target_link_libraries(feedline-tests PRIVATE GTest::gtest_main)

# Optimizing the tests would take longer than running them.
target_compile_options(feedline-tests PRIVATE -O0)

add_executable(feedline-slow-file support/slow_file.cpp)
target_link_libraries(feedline-slow-file PRIVATE PkgConfig::fuse)
