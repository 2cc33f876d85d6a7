# Each folder is one target, and may use only the folders before it. docs/architecture.md says what each is for.

# Optimizing the code that waits for Kubernetes would take longer than it ever saves. No read passes through the commands.
if(NOT CMAKE_CXX_FLAGS MATCHES -O0)
  set(seldom_run -O0)
  set(off_the_read_path -O1)
endif()

add_messages(feedline_flight_messages frontends/flight/flight.proto)
add_messages(feedline_snapshots_messages frontends/snapshotter/module/snapshots.proto WITH_SERVICES)
add_messages(feedline_csi_messages kubernetes/csi/csi.proto WITH_SERVICES)
add_messages(feedline_registration_messages kubernetes/csi/registration.proto WITH_SERVICES)

add_folder(base LINKS Boost::context fmt::fmt nlohmann_json::nlohmann_json OpenSSL::SSL spdlog::spdlog Threads::Threads)
add_folder(os USES base)
add_folder(crypto USES base LINKS AWS::aws-checksums PkgConfig::xxhash)
add_folder(net USES os LINKS PkgConfig::curl)
add_folder(database USES os crypto LINKS PkgConfig::sqlite)

add_folder(core USES os)

add_folder(sources/address USES os crypto)
add_folder(sources USES net sources/address)
add_folder(sources/credentials USES net sources/address)
add_folder(sources/rest USES sources)
add_folder(sources/azure USES core sources/credentials sources/rest LINKS Azure::azure-storage-blobs)
add_folder(sources/file USES sources)
add_folder(sources/gcs USES core sources/credentials sources/rest)
add_folder(sources/http USES sources/rest)
add_folder(sources/huggingface USES sources/rest)
add_folder(sources/s3 USES sources/credentials sources/rest LINKS pugixml::pugixml)
add_folder(sources/factory USES sources/azure sources/file sources/gcs sources/http sources/huggingface sources/s3)
add_folder(sources/retry USES core sources/rest)

add_folder(metrics USES crypto core)
add_folder(disk_cache USES database core)
add_folder(metadata USES database sources/retry core)
add_folder(inodes USES metadata)
add_folder(read USES sources/retry metrics disk_cache)
add_folder(prefetch USES metadata read)
add_folder(prefetch/replay USES prefetch)
add_folder(view USES sources/factory prefetch/replay)

add_folder(write/staging USES read)
add_folder(write/state USES inodes write/staging)
add_folder(write/journal USES write/state)
add_folder(write/overlay USES write/journal)
add_folder(write/order USES write/state)
add_folder(write/upload USES write/order write/overlay)
add_folder(write USES view write/upload)

add_folder(objects USES view write/upload)

add_folder(hub_cache USES inodes view)

add_folder(cluster/placement USES crypto core)
add_folder(cluster/rpc USES sources/rest disk_cache cluster/placement)
add_folder(cluster/membership USES cluster/rpc)
add_folder(cluster/notices USES cluster/membership)
add_folder(cluster/data USES view cluster/notices)
add_folder(cluster/preload USES view cluster/membership)
add_folder(cluster/etcd_address USES net)
add_folder(cluster/etcd USES sources/rest cluster/etcd_address)
add_folder(cluster/locks USES cluster/rpc cluster/etcd)
add_folder(cluster/unsent USES metadata cluster/notices)
add_folder(cluster USES write cluster/data cluster/preload cluster/locks cluster/unsent)

add_folder(volumes/erofs USES os crypto)
add_folder(volumes/types USES sources/address)
add_folder(volumes/repository USES view volumes/erofs volumes/types)
add_folder(volumes/build USES volumes/repository)
add_folder(volumes USES volumes/build)

add_folder(images/types USES volumes/types)
add_folder(images USES volumes/build images/types LINKS PkgConfig::archive)

add_folder(tables/request USES sources/address)
add_folder(tables/plan USES view cluster/placement tables/request)
add_folder(tables/encodings USES tables/plan LINKS roaring::roaring Snappy::snappy ZLIB::ZLIB zstd::libzstd_shared)
add_folder(tables/columns USES tables/encodings LINKS Arrow::arrow_shared ArrowCompute::arrow_compute_shared)
add_folder(tables/readers USES tables/columns)
add_folder(tables/parquet USES tables/readers LINKS ArrowCompute::arrow_compute_shared Parquet::parquet_shared)
add_folder(tables/iceberg USES sources/s3 tables/parquet)
add_folder(tables/folder USES tables/parquet)
add_folder(tables/storage USES tables/iceberg tables/folder LINKS ArrowCompute::arrow_compute_shared)
add_folder(tables/service USES cluster tables/storage)

add_folder(frontends/erofs USES volumes/types)
add_folder(frontends/flight USES tables/service LINKS feedline_flight_messages gRPC::grpc++)
add_folder(frontends/fuse/kernel USES os)
add_folder(frontends/fuse USES cluster hub_cache volumes frontends/fuse/kernel LINKS PkgConfig::fuse)
add_folder(frontends/grpc USES net LINKS gRPC::grpc++)
add_folder(frontends/http USES net)
add_folder(frontends/monitor USES crypto frontends/http)
add_folder(frontends/peer USES cluster frontends/http)
add_folder(frontends/s3 USES objects frontends/http LINKS pugixml::pugixml)
add_folder(frontends/snapshotter USES images frontends/erofs)

add_folder(control
  USES metrics cluster/etcd_address images/types tables/request
  LINKS tomlplusplus::tomlplusplus
  OPTIONS ${off_the_read_path})

add_folder(kubernetes USES base OPTIONS ${seldom_run})
add_folder(kubernetes/client USES crypto net kubernetes OPTIONS ${seldom_run})
add_folder(kubernetes/pools USES sources/address kubernetes OPTIONS ${seldom_run})
add_folder(kubernetes/tenants USES control kubernetes OPTIONS ${seldom_run})
add_folder(kubernetes/provisioner USES sources/factory sources/retry kubernetes/client kubernetes/tenants OPTIONS ${seldom_run})
add_folder(kubernetes/install USES control kubernetes/client kubernetes/pools OPTIONS ${seldom_run})
add_folder(kubernetes/controller USES kubernetes/install kubernetes/provisioner OPTIONS ${seldom_run})
add_folder(kubernetes/csi
  USES frontends/grpc kubernetes
  LINKS feedline_csi_messages feedline_registration_messages
  OPTIONS ${seldom_run})
add_folder(kubernetes/driver USES kubernetes/install kubernetes/provisioner kubernetes/csi OPTIONS ${seldom_run})

add_folder(app/supervisor USES frontends/erofs frontends/fuse/kernel control OPTIONS ${off_the_read_path})
add_folder(app/commands USES kubernetes/pools app/supervisor OPTIONS ${off_the_read_path})
add_folder(app/tables USES view control)

# The command line and the supervisor. It uses no folder that reads a source, so it starts at once.
add_folder(app/cli PROGRAM feedline USES app/commands LINKS CLI11::CLI11 OPTIONS ${off_the_read_path})
add_folder(app/idle PROGRAM feedline-idle)
add_folder(app/kubeflow PROGRAM feedline-kubeflow USES frontends/flight frontends/http control OPTIONS ${off_the_read_path})
add_folder(app/kubernetes PROGRAM feedline-kubernetes USES kubernetes/controller kubernetes/driver OPTIONS ${seldom_run})
add_folder(app/worker
  PROGRAM feedline-worker
  USES frontends/fuse frontends/monitor frontends/peer frontends/s3 frontends/snapshotter app/tables
  LINKS PkgConfig::prometheus)

# Each SDK reads the environment of its process, while each source must use that of its own command.
# So programs of their own find the credentials.
add_folder(sources/credentials/aws PROGRAM feedline-aws USES sources/credentials LINKS ${AWSSDK_LINK_LIBRARIES})
add_folder(sources/credentials/azure
  PROGRAM feedline-azure
  USES sources/credentials sources/rest
  LINKS Azure::azure-identity Azure::azure-storage-blobs)
add_folder(sources/credentials/gcp PROGRAM feedline-gcp USES sources/credentials sources/rest LINKS google-cloud-cpp::oauth2)

# The worker loads this module when it first meets a table, so that other workers load neither Arrow nor gRPC.
add_folder(app/tables/library MODULE feedline-tables HOST feedline-worker USES frontends/flight app/tables)

# The worker loads this module only if it is to be a snapshotter.
add_folder(frontends/snapshotter/module
  MODULE feedline-snapshotter HOST feedline-worker
  USES frontends/grpc frontends/snapshotter
  LINKS feedline_snapshots_messages)

# A job's own Python loads this library, so it exports only its C functions and needs no other library of ours.
add_folder(scout MODULE feedline-scout OPTIONS -fvisibility=hidden)
target_link_options(feedline-scout PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)

# `feedline run` puts this folder on a job's PYTHONPATH.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/feedline-run)
foreach(part run/sitecustomize.py feedline/_prefetch)
  cmake_path(GET part FILENAME name)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/${part} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/feedline-run/${name} SYMBOLIC)
endforeach()

target_compile_definitions(feedline PRIVATE FEEDLINE_VERSION="${PROJECT_VERSION}")
target_compile_definitions(feedline-kubernetes PRIVATE FEEDLINE_VERSION="${PROJECT_VERSION}")
target_compile_definitions(feedline_frontends_grpc PUBLIC NDEBUG)  # Abseil's headers have to match its build.
target_link_options(feedline-idle PRIVATE -nostdlib++ -static)

# These need all of fmt, which can't be included after a use of its base.
set_source_files_properties(base/log.cpp base/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(crypto/hash_avx2.cpp
  PROPERTIES COMPILE_OPTIONS -mavx2 SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)

# Kubeflow's two names have a folder of their own, so that no PATH gets another `head` by accident.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kubeflow)
foreach(role head worker)
  file(CREATE_LINK ../feedline-kubeflow ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kubeflow/${role} SYMBOLIC)
endforeach()
