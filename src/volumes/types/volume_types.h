// What commands say of volumes, and what they are told.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "sources/address/caller.h"

namespace feedline::volume {

/// A store or a source, and the credentials for it. An empty address is the daemon's own store.
struct StorageLocation {
  SourceAddress address;
  Caller caller;
  std::optional<SourceIdentity> identity;

  [[nodiscard]] bool is_local() const { return address.scheme.empty(); }
  [[nodiscard]] std::string text() const { return is_local() ? "local" : address.text(); }
};

/// A volume, or one version of it, as a command names it.
struct VolumeRequest {
  VolumeName volume;
  std::optional<SourceAddress> store;
  Caller caller;
};

/// The record that publishes a version.
struct VersionRecord {
  std::uint32_t number = 0;
  std::uint64_t build = 0;
  std::string index_digest;
  std::uint64_t index_bytes = 0;
  std::string source;             ///< With no secret.
  std::uint64_t fingerprint = 0;  ///< Equal while the source is unchanged.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  WallTime created;
  std::uint64_t command = 0;  ///< By this a command that a new worker repeats knows its own work.
};

struct VersionSummary {
  std::string name;
  std::string store;
  VersionRecord version;
  bool is_here = false;  ///< All of it is on this machine.
};

/// The files that the kernel mounts.
struct KernelFiles {
  std::string index;
  std::vector<std::string> data;
};

/// All that a mount needs, also under a later worker and in an outage.
struct LocatedVolume {
  StorageLocation store;
  std::string name;
  VersionRecord version;
  KernelFiles files;
  bool is_here = false;
};

/// In a cluster's registry, this and a volume's name stand for its store.
inline constexpr std::string_view kReplicatedNamePrefix = "volume/";

}  // namespace feedline::volume
