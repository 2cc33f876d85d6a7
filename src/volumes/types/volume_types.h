// This folder holds the requests and responses of the volume commands. The command line includes them, so
// they depend on nothing heavy.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "sources/address/caller.h"

namespace feedline::volume {

/// The address of a repository or a source, with the credentials for it. An empty address is the daemon's
/// local repository.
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
  std::optional<SourceAddress> store;  ///< The repository that `--store` names.
  Caller caller;
};

/// The record in a repository that describes one version. The version exists once this record does.
struct VersionRecord {
  std::uint32_t number = 0;
  std::uint64_t build = 0;
  std::string index_digest;
  std::uint64_t index_bytes = 0;
  std::string source;             ///< The source's address, without secrets.
  std::uint64_t fingerprint = 0;  ///< Equal while the source is unchanged.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  WallTime created;
  std::uint64_t command = 0;  ///< Lets a command that a restarted worker repeats recognize its own result.
};

/// One row of `feedline volume list`.
struct VersionSummary {
  std::string name;
  std::string store;
  VersionRecord version;
  bool is_here = false;  ///< The whole version is on this machine.
};

/// The files that the kernel mounts.
struct KernelFiles {
  std::string index;
  std::vector<std::string> data;  ///< The segments, in the order of their device numbers.
};

/// Everything needed to mount a version, even after a worker restart or during an outage of the repository.
struct LocatedVolume {
  StorageLocation store;
  std::string name;
  VersionRecord version;
  KernelFiles files;
  bool is_here = false;
  bool has_private_files = false;  ///< Some user may not read all of it. Set only where that matters.
};

/// Among a cluster's replicated names, this prefix plus a volume's name maps to the volume's repository.
inline constexpr std::string_view kReplicatedNamePrefix = "volume/";

}  // namespace feedline::volume
