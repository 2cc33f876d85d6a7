add_executable(feedline-simulation main.cpp model_load.cpp)
link_folders(feedline-simulation cluster/data cluster/etcd)
