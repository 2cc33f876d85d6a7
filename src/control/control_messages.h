// What the command line, the supervisor and the worker say to each other.
//
// A supervisor outlives upgrades, so it meets newer commands and workers. Messages and fields travel by name,
// and a missing field has its default. Any other change needs a new kProtocolVersion.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "control/settings.h"
#include "images/types/image_types.h"
#include "metrics/read_stats.h"
#include "tables/request/table_request.h"

namespace feedline {

inline constexpr std::uint32_t kProtocolVersion = 1;

enum class Profile : std::uint8_t { automatic, training, serving };

enum class WriteMode : std::uint8_t { none, through, back };

/// A SOURCE, or a PATH. The supervisor turns a path into the source behind it.
struct Target {
  std::string path;
  SourceAddress address;
  Caller caller;
  std::optional<SourceIdentity> identity;
  std::optional<SourceAddress> store;  ///< Of a volume.
};

// A command is answered by Done or Failed, unless it says otherwise.

/// The worker answers it with the same, inspected. The supervisor mounts that, and sends it in an Attach.
struct Mount {
  Target source;
  std::string folder;
  Duration ttl = 60s;
  Profile profile = Profile::automatic;
  bool allow_other = false;
  bool single_object = false;
  WriteMode writes = WriteMode::none;
  std::optional<volume::LocatedVolume> volume;
  bool ignore_modes = false;  ///< Whoever reaches it may do all that its owner may.
};

/// The content of the file `kernel-mounts`.
struct MountList {
  std::vector<Mount> mounts;
};

struct Unmount {
  std::string folder;
};

/// Answered by Progress, again and again, and then as any other.
struct StartPreload {
  Target target;
  std::optional<std::vector<std::string>> paths;
  WallTime pinned_until;
  bool detach = false;
  unsigned replicas = 1;
  bool here = false;
};

/// Ends when the reader is through, or with the connection.
struct StartPrefetch {
  Target target;
  std::vector<std::string> paths;
};

struct NamedSource {
  std::string id;  ///< Tells it from others that have had its name.
  std::string name;
  Target source;
  bool writable = false;
  bool single_object = false;
  bool retired = false;  ///< It has lost its name, and a mount may still have files of it open.
  WallTime added;
};

struct AddSource {
  NamedSource named;
  bool replace = false;
};

struct RemoveSource {
  std::string name;
};

/// Answered by SourceList, with no secrets.
struct ListSources {};

/// It is also the content of the file `sources`.
struct SourceList {
  std::vector<NamedSource> sources;
};

/// Answered by Progress, again and again, and then as any other.
struct LoadTable {
  table::LoadRequest request;
  std::string path;  ///< If not empty, the supervisor puts the source behind it in the request.
};

struct DropTable {
  std::string name;
};

/// Answered by TableList.
struct ListTables {};

struct TableList {
  std::vector<table::TableSummary> tables;
};

// These three are answered by Progress, again and again, and then as any other.
struct SealVolume {
  volume::VolumeRequest request;
  std::optional<SourceAddress> source;
  bool is_update = false;
  std::uint64_t id = 0;
};
struct VerifyVolume {
  volume::VolumeRequest request;
};
struct PreloadImage {
  image::ImageRequest request;
};

struct DeleteVolume {
  volume::VolumeRequest request;
};

/// Answered by VolumeList.
struct ListVolumes {
  std::optional<SourceAddress> store;
  Caller caller;
};

struct VolumeList {
  std::vector<volume::VersionSummary> versions;
  std::vector<std::string> problems;
};

struct RemoveImage {
  image::ImageRequest request;
};

/// Answered by ImageList.
struct ListImages {
  image::ImageRequest request;
};

struct ImageList {
  std::vector<image::ImageRecord> images;
};

/// Answered by Endpoint.
struct GetEndpoint {};

/// Where clients reach the daemon, and with what. To a worker it comes with the sockets of `url` and
/// `flight_url`, and then with the snapshotter's, if there is one.
struct EndpointInfo {
  std::string url;
  std::string access_key;
  std::string secret_key;
  std::string token;
  std::string ca_file;
  std::string flight_url;
  std::string monitor_token;  ///< For the dashboard and the metrics.
};

struct Evict {
  Target target;
};

struct Refresh {
  Target target;
};

/// Waits for what was written. With no path and no address, that is everything.
struct Sync {
  Target target;
  bool brief = false;  ///< It gives up in an outage, and tells of what is left without failing.
};

/// Deals with the changes at or beneath a target that no source has yet. With no path and no address, that is
/// all of them. A `list` is answered by UnsentList.
struct UnsentCommand {
  enum class Action : std::uint8_t { list, retry, discard };

  Target target;
  Action action = Action::list;
  std::string save_to;  ///< If not empty, the folder that gets the discarded files.
  Caller caller;        ///< For a retry. Its credentials are tried where a mount's are refused.
};

struct UnsentChange {
  std::string path;    ///< An address.
  std::string action;  ///< `put`, `mkdir`, `delete` or `rmdir`.
  std::uint64_t bytes = 0;
  std::string state;      ///< `waiting`, `sending`, `failed` or `blocked`.
  std::string cause;      ///< Of its last failure.
  std::string waits_for;  ///< The address of the failed change that blocks it.
};

struct UnsentList {
  std::vector<UnsentChange> changes;
};

/// Lists a source, and reads a byte of it.
struct TrySource {
  Target target;
};

/// Answered by Status.
struct GetStatus {};

struct Restart {};
struct Stop {};

/// A worker's first message. The supervisor answers with Settings, and the worker with Done once it has the
/// cache. From then on the connection carries Calls, and the worker exits when it ends.
struct WorkerHello {
  int pid = 0;
};

/// Comes with a socket, on which one command follows.
struct CommandSocket {};

/// Comes with the descriptors of a connection to the kernel.
struct AttachMount {
  std::uint64_t id = 0;
  Mount mount;
  std::string init;
};

/// Every mount is attached, so any other unsent writes are those of a mount that has gone.
struct ResumeWorkspaces {};

struct Done {
  std::string summary;  ///< For the user, if not empty.
};

struct Failed {
  Error error;
};

struct Progress {
  std::string source;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t done_bytes = 0;
  bool surveyed = false;
};

struct UploadFailure {
  std::string path;
  std::string cause;
};

struct UploadStatus {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::vector<UploadFailure> failed;
  std::vector<std::string> notices;
};

/// What keeps a mount's readers waiting.
enum class WaitCause : std::uint8_t { none, throttled, outage, small_cache, processors, disk, peers, source };

struct Diagnosis {
  WaitCause cause = WaitCause::none;
  std::string text;
  std::string advice;
  std::uint64_t missing_bytes = 0;  ///< By how much the cache is too small.
};

struct ReadStatus {
  ReadStats total;
  ReadStats recent;  ///< Of Load's window.
  std::uint64_t working_set_bytes = 0;
  bool is_throttled = false;
  bool in_outage = false;
};

/// How busy the machine has been in the last few seconds. The shares are of that time, from 0 to 1.
struct MachineLoad {
  Duration window = 0s;
  double processors = 0;
  double quota_exhausted = 0;  ///< The share of its periods in which a container's CPU quota ran out.
  double own_processors = 0;   ///< The worker's, where each processor counts as 1.
  double disk = 0;
  double storing = 0;  ///< In which fetched bytes were being written.
};

struct MountStatus {
  std::uint64_t id = 0;
  std::string source;
  std::string folder;
  Profile profile = Profile::automatic;
  Duration ttl = 0s;
  bool passthrough = false;
  WriteMode writes = WriteMode::none;
  bool is_kernels = false;  ///< It is EROFS, and not FUSE.
  ReadStatus reads;
  UploadStatus uploads;
  Diagnosis diagnosis;
};

struct CacheStatus {
  std::string folder;
  std::uint64_t unpinned_bytes = 0;  ///< The room that pins, volumes and images leave.
  std::uint64_t capacity_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t hit_bytes = 0;
  std::uint64_t miss_bytes = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t peer_bytes = 0;
  std::uint64_t shared_bytes = 0;
};

struct MemberStatus {
  std::string address;
  bool self = false;
  std::string problem;  ///< Why it is down.
  std::uint64_t capacity_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t hit_bytes = 0;
  std::uint64_t peer_bytes = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t shared_bytes = 0;
};

struct ClusterStatus {
  std::vector<MemberStatus> members;  ///< None unless the daemon is one.
  std::string problem;                ///< With etcd.
};

/// What a writable mount has yet to send. It outlives the mount, until all is sent or a later mount takes it
/// over.
struct WorkspaceStatus {
  std::string source;
  std::string folder;  ///< Where it is mounted, or was mounted last.
  UploadStatus uploads;
};

struct DaemonStatus {
  int pid = 0;  ///< Of the worker, or 0 while there is none.
  int supervisor_pid = 0;
  std::uint64_t restarts = 0;
  std::string problem;  ///< Why there is no worker.
  std::string endpoint;
  std::string flight;
  std::vector<MountStatus> mounts;
  std::vector<Progress> preloads;
  CacheStatus cache;
  UploadStatus uploads;
  ClusterStatus cluster;
  MachineLoad load;
  std::vector<WorkspaceStatus> workspaces;
  bool stopping = false;  ///< The supervisor has had a signal, and sends what is unsent before it ends.
};

using Message =
    std::variant<Mount, Unmount, StartPreload, Evict, Refresh, TrySource, GetStatus, Restart, Stop,
                 WorkerHello, Settings, CommandSocket, AttachMount, Done, Failed, Progress, DaemonStatus,
                 Sync, ResumeWorkspaces, StartPrefetch, AddSource, RemoveSource, ListSources, SourceList,
                 GetEndpoint, EndpointInfo, LoadTable, DropTable, ListTables, TableList, MountList,
                 SealVolume, VerifyVolume, DeleteVolume, ListVolumes, VolumeList, PreloadImage, RemoveImage,
                 ListImages, ImageList, UnsentCommand, UnsentList>;

std::string encode_message(const Message& message);
Result<Message> decode_message(std::string_view bytes);

Result<Profile> parse_profile(std::string_view text);
std::string_view name_of(Profile profile);
std::string_view name_of(WriteMode writes);

}  // namespace feedline
