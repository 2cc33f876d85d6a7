// A piece has one hash, so the first request for a part of it reads and hashes all of it. The requests for
// the other parts shouldn't do that again, however many readers take turns.
//
// The latest few pieces stay in memory. One that has to leave before all of it was read leaves a checksum for
// each of its blocks behind, in a few hundred bytes. A later request then reads and verifies only
// the blocks that it touches.

#pragma once

#include <deque>
#include <optional>

#include "base/buffer.h"
#include "base/lru.h"
#include "base/mutex.h"
#include "disk_cache/block_checksums.h"

namespace feedline::volume {

/// What is remembered of the pieces that have matched their hashes, by their numbers. Thread-safe.
class VerifiedPieces {
 public:
  VerifiedPieces();

  /// `bytes_read` is how much of the piece the request that fetched it takes.
  void add(std::uint32_t number, SharedBuffer bytes, std::uint64_t bytes_read);

  /// A range of a piece that is still in memory.
  std::optional<Slice> find_bytes(std::uint32_t number, std::uint64_t offset, std::uint64_t length);

  /// Null unless the piece has left its checksums behind.
  std::shared_ptr<const Checksums> find_checksums(std::uint32_t number);

 private:
  struct RecentPiece {
    std::uint32_t number = 0;
    SharedBuffer bytes;
    std::uint64_t bytes_read = 0;
  };

  Mutex mutex_;
  std::deque<RecentPiece> recent_ FL_GUARDED_BY(mutex_);  // The oldest is first.
  Lru<std::shared_ptr<const Checksums>> checksums_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::volume
