#pragma once

#include "base/lru.h"
#include "base/mutex.h"
#include "volumes/repository/open_version.h"

namespace feedline::volume {

/// Reads a version's files for a mount that the kernel doesn't serve by itself. A piece comes from this
/// machine's data files if it is intact there, and otherwise from the disk cache, a peer or the repository.
/// Thread-safe.
class VolumeReader {
 public:
  VolumeReader(OpenVersion opened_version, Meter& meter);

  [[nodiscard]] const VolumeIndex& index() const { return *opened_.index; }
  [[nodiscard]] const VersionRecord& version() const { return opened_.version; }

  /// Fills as much of `out` as the file has from `offset` on, and returns how much that is.
  Result<std::uint64_t> read(const VolumeIndex::InodeView& file, std::uint64_t offset, std::span<char> out,
                             const Cancel& cancel);

 private:
  using Bytes = std::shared_ptr<const std::string>;

  // `position` counts the pieces of one file, and `number` those of the whole version.
  Result<Bytes> piece_of(const VolumeIndex::InodeView& file, std::uint64_t position, const Cancel& cancel);
  bool read_local(std::uint32_t number, std::span<char> out);
  Result<> read_remote(std::uint32_t number, std::span<char> out, const Cancel& cancel);

  /// Is called at each miss. Prefetches the packs within the readahead window of a large file, or the pack of
  /// a small file once an epoch has begun.
  void prefetch(const VolumeIndex::InodeView& file, std::uint64_t position);

  const OpenVersion opened_;
  Meter& meter_;
  const MeterSet::Subscription subscription_;

  Mutex mutex_;
  // By segment. Null until the file is on this machine.
  std::vector<std::shared_ptr<const Fd>> segment_files_ FL_GUARDED_BY(mutex_);
  Lru<Bytes> recent_pieces_ FL_GUARDED_BY(mutex_);        // Verified pieces, of which a part was read.
  Lru<std::uint64_t> pieces_read_ FL_GUARDED_BY(mutex_);  // The number of missed pieces, by large file.
  std::uint64_t small_files_read_ FL_GUARDED_BY(mutex_) = 0;
  /// By pack: the disk cache's count of removals when the pack was last prefetched.
  std::vector<std::optional<std::uint64_t>> prefetched_at_removals_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::volume
