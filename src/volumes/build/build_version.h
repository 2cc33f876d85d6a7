// Makes one version: packs first, then the index, and last the record that publishes it.
//
// A build that is cancelled, killed or cut off keeps its hold in the store and its journal here, and the next
// build of that volume on this machine goes on from them.
#pragma once

#include "volumes/build/piece_packer.h"
#include "volumes/repository/repositories.h"

namespace feedline::volume {

/// Adds the whole tree, and returns what the record is to say of it.
using WriteTree = std::function<Result<VersionRecord>(PiecePacker& packer, IndexWriter& writer)>;

/// Decides on the number, given the newest version if there is one. 0 means that this one isn't needed.
using ChooseNumber = std::function<Result<std::uint32_t>(const std::optional<VersionRecord>& newest,
                                                         std::uint32_t last, const VersionRecord& built)>;

struct BuildResult {
  VersionRecord version;  ///< The newest, which may be another's.
  std::uint64_t added_bytes = 0;
};

/// Whether the same command may well succeed later, with what this one has stored.
bool is_interruption(const Error& error);

/// The caller has the shelf's turn. `base` may be null.
Result<BuildResult> build_version(Repositories& repositories, const VolumeStorage& storage,
                                  const OpenVersion* base, const WriteTree& fill,
                                  const ChooseNumber& choose_number, const Cancel& cancel);

/// Gives up what an interrupted build has left, so that a sweep frees it. Returns whether there was one. The
/// caller has the shelf's turn.
Result<bool> abandon_build(Repositories& repositories, const VolumeStorage& storage, const Cancel& cancel);

}  // namespace feedline::volume
