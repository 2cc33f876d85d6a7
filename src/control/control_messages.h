// This folder holds what Feedline's programs need to talk to a daemon: the messages of the control socket
// (this file), a client for that socket, and the daemon's settings and paths. The command line, the
// supervisor, the worker and the Kubernetes programs all use it, so it links nothing heavy.
//
// A supervisor outlives upgrades, so it meets newer commands and workers. Messages and fields are encoded by
// name, and a missing field gets its default. Any other change needs a new kProtocolVersion.
#pragma once

#include <map>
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

/// How a mount uses the kernel: `training` suits many small files, and `serving` large ones.
enum class Profile : std::uint8_t { automatic, training, serving };

/// Read-only, `--read-write` (write-through) or `--write-back`.
enum class WriteMode : std::uint8_t { none, through, back };

/// What a command applies to: a source's address, or a path inside a mount. The supervisor resolves a path to
/// the source that is mounted there.
struct Target {
  std::string path;
  SourceAddress address;
  Caller caller;
  std::optional<SourceIdentity> identity;
  std::optional<SourceAddress> store;  ///< For a volume, its repository.
};

// The response to a command is Done or Failed, unless the command's comment names another.

/// The worker inspects the source, and responds with this message completed. The supervisor mounts that, and
/// sends it back in an AttachMount.
struct Mount {
  Target source;
  std::string folder;
  Duration ttl = 60s;
  Profile profile = Profile::automatic;
  bool allow_other = false;
  bool single_object = false;
  WriteMode writes = WriteMode::none;
  std::optional<volume::LocatedVolume> volume;
  bool ignore_modes = false;  ///< Any user who can reach the mount has its owner's permissions.
  bool allow_idmap = false;   ///< It may be given to a user namespace. That rules out `ignore_modes`.

  /// If not empty, the file with the most bytes that the mount's files may have. It can change at any time.
  std::string size_limit_file;
};

/// The content of the file `kernel-mounts`.
struct MountList {
  std::vector<Mount> mounts;
};

struct Unmount {
  std::string folder;
};

/// Gets a stream of Progress before its response.
struct StartPreload {
  Target target;
  std::optional<std::vector<std::string>> paths;
  WallTime pinned_until;
  bool detach = false;
  unsigned replicas = 1;
  bool here = false;  ///< In a cluster, bring all of it to this member.
};

/// An access hint. The command ends when the reader has read all the paths, or when the connection closes.
struct StartPrefetch {
  Target target;
  std::vector<std::string> paths;
};

struct NamedSource {
  std::string id;  ///< Distinguishes the source from earlier ones of the same name.
  std::string name;
  Target source;
  bool writable = false;
  bool single_object = false;
  bool retired = false;  ///< It was removed or replaced, but a mount may still have its files open.
  WallTime added;
};

struct AddSource {
  NamedSource named;
  bool replace = false;
};

struct RemoveSource {
  std::string name;
};

/// The response is a SourceList without secrets.
struct ListSources {};

/// Also the content of the file `sources`.
struct SourceList {
  std::vector<NamedSource> sources;
};

/// Gets a stream of Progress before its response.
struct LoadTable {
  table::LoadRequest request;
  /// If not empty, a path in a mount. The supervisor resolves it and fills in the request.
  std::string path;
};

struct DropTable {
  std::string name;
};

/// Gives a table's members the caller's credentials, if those have changed, and asks them whether they can
/// serve their rows. The response is a TableHealth.
struct CheckTable {
  std::string name;
  Caller caller;
};

struct TableHealth {
  std::string problem;  ///< Empty if the table can be read.
};

/// The response is a TableList.
struct ListTables {};

struct TableList {
  std::vector<table::TableSummary> tables;
};

// These three commands get a stream of Progress before their response.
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

/// The response is a VolumeList.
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

/// The response is an ImageList.
struct ListImages {
  image::ImageRequest request;
};

struct ImageList {
  std::vector<image::ImageRecord> images;
};

/// The response is an EndpointInfo.
struct GetEndpoint {};

/// The daemon's URLs, and the credentials that clients need. A worker receives it together with the listening
/// sockets of `url` and `flight_url`, followed by the snapshotter's socket if there is one.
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

/// Asks how much of the target this machine has cached. The response is a CachedBytes.
struct MeasureCached {
  Target target;
};

struct CachedBytes {
  std::uint64_t bytes = 0;
  std::string origin;  ///< With this as its identity, a target needs no credentials to be measured.
  std::string index;   ///< For a volume that is whole on this machine, a file that goes when its copy does.
};

struct Refresh {
  Target target;
};

/// Waits until the target's writes are uploaded. A target with no path and no address means all writes.
struct Sync {
  Target target;
  bool brief = false;  ///< Give up in an outage, and report what is left without failing.
};

/// Lists, retries or discards the unsent changes at or beneath a target. A target with no path and no address
/// means all of them. The response to `list` is an UnsentList.
struct UnsentCommand {
  enum class Action : std::uint8_t { list, retry, discard };

  Target target;
  Action action = Action::list;
  std::string save_to;  ///< If not empty, the folder that gets the discarded files.
  Caller caller;        ///< For a retry. Its credentials are tried where a mount's are refused.
};

struct UnsentChange {
  std::string path;    ///< The object's full address.
  std::string action;  ///< `put`, `mkdir`, `delete` or `rmdir`.
  std::uint64_t bytes = 0;
  std::string state;      ///< `waiting`, `sending`, `failed` or `blocked`.
  std::string cause;      ///< Why its last upload failed.
  std::string waits_for;  ///< The address of the failed change that blocks it.
};

struct UnsentList {
  std::vector<UnsentChange> changes;
};

/// Lists a source, and reads a byte of it.
struct TrySource {
  Target target;
};

/// Writes in a hidden folder of a source. The response is a WriteReport.
struct TryWriting {
  Target target;
};

struct WriteReport {
  struct Step {
    std::string subject;
    std::string text;
    bool is_limit = false;  ///< Mounts work, but more slowly or with a weaker promise.
    bool has_failed = false;
  };

  std::vector<Step> steps;
};

/// The response is a DaemonStatus.
struct GetStatus {};

struct Restart {};
struct Stop {};

/// A worker's first message. The supervisor responds with Settings, and the worker sends Done once it has
/// opened the cache. From then on the connection carries CommandSockets, and the worker exits when it closes.
struct WorkerHello {
  int pid = 0;
};

/// Hands the worker a new socket, on which exactly one command follows.
struct CommandSocket {};

/// Hands the worker a FUSE mount. It comes with the descriptors of the connection to the kernel.
struct AttachMount {
  std::uint64_t id = 0;
  Mount mount;
  std::string init;  ///< The kernel's INIT request, which the worker replays.
};

/// Tells a new worker that all mounts are attached. Any other unsent writes belong to mounts that have ended.
struct ResumeWorkspaces {};

struct Done {
  std::string summary;      ///< For the user, if not empty.
  bool is_partial = false;  ///< The cache had no room for all of a preload.
};

struct Failed {
  Error error;
};

struct Progress {
  std::string source;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t done_bytes = 0;
  bool surveyed = false;  ///< The listing is complete, so `files` and `bytes` are final.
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

/// Why a mount's readers wait.
enum class WaitCause : std::uint8_t {
  none,
  throttled,
  outage,
  small_cache,
  processors,
  disk,
  peers,
  source,
  denied
};

struct Diagnosis {
  WaitCause cause = WaitCause::none;
  std::string text;
  std::string advice;
  std::uint64_t missing_bytes = 0;  ///< By how much the cache is too small.
};

struct ReadStatus {
  ReadStats total;
  ReadStats recent;  ///< Within MachineLoad::window.
  std::uint64_t working_set_bytes = 0;
  bool is_throttled = false;
  bool in_outage = false;
  bool is_denied = false;
};

/// How busy the machine has been in the last few seconds. The shares are of that time, from 0 to 1.
struct MachineLoad {
  Duration window = 0s;
  double processors = 0;       ///< The busy share of all processors.
  double quota_exhausted = 0;  ///< The share of its periods in which a container's CPU quota ran out.
  double own_processors = 0;   ///< The worker's own CPU use, where one busy processor is 1.
  double disk = 0;             ///< The busy share of the cache's disk.
  double storing = 0;          ///< The share in which fetched bytes were being written to disk.
};

struct MountStatus {
  std::uint64_t id = 0;
  std::string source;
  std::string folder;
  Profile profile = Profile::automatic;
  Duration ttl = 0s;
  bool passthrough = false;
  WriteMode writes = WriteMode::none;
  bool is_kernels = false;  ///< The kernel serves the mount through EROFS, without FUSE.
  ReadStatus reads;
  UploadStatus uploads;
  Diagnosis diagnosis;
  std::string tenant;  ///< Empty for the machine's owner.
};

struct CacheDiskStatus {
  std::string folder;
  std::uint64_t used_bytes = 0;  ///< By cached objects and their indexes.
  std::string problem;           ///< Why the disk takes no objects. Empty if it does.
};

struct CacheStatus {
  std::string folder;                ///< The main folder.
  std::uint64_t unpinned_bytes = 0;  ///< The room that pins, volumes and images leave.
  std::uint64_t capacity_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t hit_bytes = 0;
  std::uint64_t miss_bytes = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t peer_bytes = 0;
  std::uint64_t shared_bytes = 0;
  std::vector<CacheDiskStatus> disks;
  std::vector<std::string> notices;  ///< Of disks that have come or gone, and of state that lies unused.
};

struct MemberStatus {
  std::string address;
  std::string zone;
  bool self = false;
  std::string problem;                ///< Why the member is down. Empty if it is up.
  std::optional<double> age_seconds;  ///< Of the counts that follow. Nothing until they have been heard.
  std::uint64_t capacity_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t hit_bytes = 0;
  std::uint64_t peer_bytes = 0;
  std::uint64_t fetched_bytes = 0;
  std::uint64_t shared_bytes = 0;
};

/// This member's calls for one purpose.
struct PeerCalls {
  std::uint64_t made = 0;
  std::uint64_t served = 0;
  std::uint64_t sent_bytes = 0;  ///< Of requests and responses, without the objects' bytes.
};

struct ClusterStatus {
  std::vector<MemberStatus> members;  ///< Empty unless the daemon is in a cluster.
  std::map<std::string, PeerCalls> calls;
  std::uint64_t other_zone_bytes = 0;  ///< Received from members in other zones.
  std::string problem;                 ///< What is wrong with etcd, if anything.
};

/// A writable mount's unsent writes. The workspace outlives the mount until all are uploaded, or a later
/// mount takes it over.
struct WorkspaceStatus {
  std::string source;
  std::string folder;  ///< Where it is mounted, or was mounted last.
  UploadStatus uploads;
};

struct TenantStatus {
  std::string name;
  std::uint64_t cached_bytes = 0;
  std::uint64_t held_bytes = 0;  ///< Of volumes, tables and unsent writes.
  std::uint64_t quota_bytes = 0;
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
  bool stopping = false;  ///< The supervisor got a signal, and uploads unsent writes before it exits.
  std::vector<TenantStatus> tenants;
};

using Message =
    std::variant<Mount, Unmount, StartPreload, Evict, Refresh, TrySource, GetStatus, Restart, Stop,
                 WorkerHello, Settings, CommandSocket, AttachMount, Done, Failed, Progress, DaemonStatus,
                 Sync, ResumeWorkspaces, StartPrefetch, AddSource, RemoveSource, ListSources, SourceList,
                 GetEndpoint, EndpointInfo, LoadTable, DropTable, ListTables, TableList, MountList,
                 SealVolume, VerifyVolume, DeleteVolume, ListVolumes, VolumeList, PreloadImage, RemoveImage,
                 ListImages, ImageList, UnsentCommand, UnsentList, TryWriting, WriteReport, CheckTable,
                 TableHealth, MeasureCached, CachedBytes>;

std::string encode_message(const Message& message);
Result<Message> decode_message(std::string_view bytes);

Result<Profile> parse_profile(std::string_view text);
std::string_view name_of(Profile profile);
std::string_view name_of(WriteMode writes);

}  // namespace feedline
