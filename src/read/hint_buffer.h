#pragma once

#include "read/overflow_cache.h"
#include "read/read_output.h"
#include "read/spill_file.h"

namespace feedline {

/// Holds bytes that a reader has announced and that the disk cache has no room for, until the reader has
/// passed them. They wait in the overflow cache's memory, and beyond a share of that in the SpillFile. So the
/// machine's loaders can stay as far ahead as its disk allows. Thread-safe.
class HintBuffer {
 public:
  /// A range within one chunk. Readers find it for as long as it has an owner.
  class Piece;
  using PiecePtr = std::shared_ptr<const Piece>;

  HintBuffer(OverflowCache& overflow, DiskCache& disk_cache, const Clock& clock)
      : overflow_(overflow), spill_file_(disk_cache, clock) {}

  /// How many bytes all hints together should keep here.
  [[nodiscard]] std::uint64_t limit(bool uses_disk) const;
  [[nodiscard]] bool is_empty() const { return count_ == 0; }

  /// `key` names a chunk, and `offset` is within it. Null if there is no room. It may evict, so hold no
  /// Mutex.
  PiecePtr put(const std::string& key, std::uint64_t offset, const SharedBuffer& bytes, bool uses_disk);

  /// A piece that has all of this range, or null.
  PiecePtr find(const std::string& key, ByteRange range);

  /// Returns whether one piece had all the bytes.
  bool read(const std::string& key, std::uint64_t offset, ReadOutput& out);

  /// Hides the pieces whose keys start with `prefix` from readers.
  void erase_prefix(std::string_view prefix);
  void trim() { spill_file_.trim(); }

 private:
  struct IndexEntry {
    ByteRange range;
    const Piece* address;  // Identifies the piece while it is being destroyed.
    std::weak_ptr<const Piece> piece;
  };

  [[nodiscard]] std::uint64_t memory_limit() const;
  void remove(const Piece& piece);

  OverflowCache& overflow_;
  SpillFile spill_file_;
  std::atomic<std::uint64_t> memory_bytes_ = 0;
  std::atomic<std::size_t> count_ = 0;

  Mutex mutex_;
  std::multimap<std::string, IndexEntry> index_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
