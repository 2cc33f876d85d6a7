#pragma once

#include "volumes/erofs/volume_index.h"
#include "volumes/repository/volume_storage.h"

namespace feedline::volume {

/// A version whose index is on this machine, checked and open.
struct OpenVersion {
  VolumeStorage primary;
  VolumeStorage local;  ///< This machine's copy, or `primary` itself if that is used in place.
  VersionRecord version;
  IndexPtr index;

  [[nodiscard]] bool is_copied() const { return !primary.repository().is_in_place(); }
  [[nodiscard]] KernelFiles kernel_files() const;

  /// Fails unless this machine has all bytes of the version, as far as the data files' sizes show.
  [[nodiscard]] Result<> check_complete() const;

  /// Reads each local data file that has changed since it was last found intact, and fails if one is damaged.
  /// The kernel verifies no checksums, so this precedes each kernel mount.
  [[nodiscard]] Result<> check_changed_files(const Cancel& cancel) const;
};

/// At 80 MB/s each, this many requests fill a link of 16 Gbit/s.
inline constexpr std::size_t kMaxConcurrentPacks = 32;

/// The bytes that pieces take in a segment, where each is padded to whole blocks.
std::uint64_t padded_bytes_of(std::span<const Piece> pieces);

/// Receives adjacent pieces, and their blocks in a BlockBuffer.
using PieceRunSink = std::function<Result<>(std::span<const Piece> run, std::string_view blocks)>;

/// Reads some of a pack's pieces with one request, without verifying them.
Result<> read_pieces(const VolumeStorage& storage, const VolumeIndex& index, const Pack& pack,
                     std::span<const Piece> pieces, Repository::ReadFrom from, const PieceRunSink& sink,
                     const Cancel& cancel);

/// The bytes of one piece of a run.
inline std::string_view bytes_in_run(const Piece& piece, std::span<const Piece> run,
                                     std::string_view blocks) {
  return blocks.substr(piece.offset() - run.front().offset(), piece.bytes);
}

bool is_run_intact(std::span<const Piece> run, std::string_view blocks);

}  // namespace feedline::volume
