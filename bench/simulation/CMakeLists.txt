add_executable(feedline-simulation main.cpp checkpoint.cpp epoch.cpp gossip.cpp model_load.cpp)
link_folders(feedline-simulation cluster/data cluster/etcd cluster/unsent)
