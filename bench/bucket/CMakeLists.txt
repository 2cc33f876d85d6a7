file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(feedline-bucket ${sources})
link_folders(feedline-bucket crypto net)
target_link_libraries(feedline-bucket PRIVATE pugixml::pugixml)
