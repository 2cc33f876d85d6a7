// This folder builds one version of a volume, from a source's files or from an image's layer. A build stores
// the packs first, then the index, and last the version record, which makes the version visible.
//
// A build that is cancelled, killed or cut off leaves its hold in the repository and its resume log on this
// machine. The next build of that volume on this machine resumes from them.
#pragma once

#include "volumes/build/piece_packer.h"
#include "volumes/repository/repositories.h"

namespace feedline::volume {

/// Adds all files and folders, and returns a version record with the fields that describe them.
using WriteTree = std::function<Result<VersionRecord>(PiecePacker& packer, IndexWriter& writer)>;

/// Chooses the new version's number, given the newest version if there is one, and the highest number ever
/// used. Returns 0 to discard the new version.
using ChooseNumber = std::function<Result<std::uint32_t>(const std::optional<VersionRecord>& newest,
                                                         std::uint32_t last, const VersionRecord& built)>;

struct BuildResult {
  VersionRecord version;  ///< The newest version, which another build may have made.
  std::uint64_t added_bytes = 0;
};

/// Whether the error is likely to pass, so that the build's work is worth saving for a retry.
bool is_interruption(const Error& error);

/// The caller must hold the volume's lock (`Repositories::lock_volume`). `base` may be null.
Result<BuildResult> build_version(Repositories& repositories, const VolumeStorage& storage,
                                  const OpenVersion* base, const WriteTree& write_tree,
                                  const ChooseNumber& choose_number, const Cancel& cancel);

/// Discards what an interrupted build has left, so that GC frees it. Returns whether there was such a build.
/// The caller must hold the volume's lock.
Result<bool> abandon_build(Repositories& repositories, const VolumeStorage& storage, const Cancel& cancel);

}  // namespace feedline::volume
