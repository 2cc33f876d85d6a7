#pragma once

#include "base/lru.h"
#include "base/mutex.h"
#include "base/single_flight.h"
#include "volumes/repository/open_version.h"
#include "volumes/verified_pieces.h"

namespace feedline::volume {

/// Reads a version's files for a mount that the kernel doesn't serve by itself. A piece comes from this
/// machine's data files if it is intact there, and otherwise from the disk cache, a peer or the repository.
/// Thread-safe.
class VolumeReader {
 public:
  VolumeReader(OpenVersion opened_version, Meter& meter);

  [[nodiscard]] const VolumeIndex& index() const { return *opened_.index; }
  [[nodiscard]] const VersionRecord& version() const { return opened_.version; }

  /// As much of the range as the file has, with one slice for each piece. A read that waits for a store holds
  /// no buffer.
  Result<std::vector<Slice>> read_slices(const VolumeIndex::InodeView& file, std::uint64_t offset,
                                         std::uint64_t length, const Cancel& cancel);

  /// The same into `out`. Returns how many bytes that were.
  Result<std::uint64_t> read(const VolumeIndex::InodeView& file, std::uint64_t offset, std::span<char> out,
                             const Cancel& cancel);

 private:
  /// A range within one piece.
  struct PieceRange {
    std::uint32_t number = 0;  // Among the pieces of the whole version.
    std::uint64_t piece_bytes = 0;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
  };

  /// `position` counts the pieces of the file.
  Result<Slice> read_in_piece(const VolumeIndex::InodeView& file, std::uint64_t position,
                              const PieceRange& range, const Cancel& cancel);

  /// Reads only the blocks that the range touches. Nothing if they can't be read intact.
  std::optional<Slice> read_blocks(const PieceRange& range, const Checksums& checksums, const Cancel& cancel);
  Result<Buffer> read_remote_piece(const PieceRange& range, const Cancel& cancel);

  // These two don't verify what they read.
  std::optional<Buffer> read_data_file(std::uint32_t number, std::uint64_t offset, std::uint64_t length);
  Result<Buffer> read_through_cache(std::uint32_t number, std::uint64_t offset, std::uint64_t length,
                                    const Cancel& cancel);

  [[nodiscard]] std::string pack_key_of(std::uint32_t number) const;
  [[nodiscard]] std::uint64_t offset_in_pack(std::uint32_t number) const;

  /// Returns whether the replay of an earlier start covers the piece.
  bool record_read(const PieceRange& range);

  /// Is called at each miss. Prefetches the packs within the readahead window of a large file, or the pack of
  /// a small file once an epoch has begun.
  void prefetch(const VolumeIndex::InodeView& file, std::uint64_t position);

  const OpenVersion opened_;
  Meter& meter_;
  const MeterSet::Subscription subscription_;
  const std::unique_ptr<replay::StartTracker> starts_;  // Null if the repository is a folder.
  VerifiedPieces verified_;
  SingleFlight<> whole_reads_;  // By the number of the piece.

  Mutex mutex_;
  // By segment. Null until the file is on this machine.
  std::vector<std::shared_ptr<const Fd>> segment_files_ FL_GUARDED_BY(mutex_);
  Lru<std::uint64_t> pieces_read_ FL_GUARDED_BY(mutex_);  // The number of missed pieces, by large file.
  std::uint64_t small_files_read_ FL_GUARDED_BY(mutex_) = 0;
  /// By pack: the disk cache's count of removals when the pack was last prefetched.
  std::vector<std::optional<std::uint64_t>> prefetched_at_removals_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::volume
