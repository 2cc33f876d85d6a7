#pragma once

#include <vector>

#include "os/fd.h"
#include "volumes/erofs/index_tables.h"

namespace feedline::volume {

/// Records the pieces that a build has made, and which of its packs have been uploaded. The log is on disk,
/// so that it takes no memory and an interrupted build can resume from it. Not thread-safe.
class ResumeLog {
 public:
  struct PieceRow {
    Piece piece;
    std::uint64_t source_hash = 0;  ///< A hash of the source file, its version and the chunk's number.
  };

  /// Recovers the packs that were logged completely, with their pieces, and drops the rest.
  static Result<ResumeLog> open(const std::string& folder);

  Result<> add(const PieceRow& row);

  /// Packs must be added in order. `end` is the number of the first piece after the pack.
  Result<> add(const Pack& pack, std::uint32_t end);

  [[nodiscard]] Result<std::vector<PieceRow>> rows(std::uint32_t first, std::uint32_t end) const;
  [[nodiscard]] std::uint32_t size() const { return size_; }

  struct StoredPack {
    Pack pack;
    std::uint32_t end = 0;  ///< The number of the first piece after the pack.
    std::uint32_t unused = 0;
    std::uint64_t checksum = 0;  ///< Covers the other fields and the pack's piece rows.
  };
  [[nodiscard]] const std::vector<StoredPack>& packs() const { return packs_; }

  /// The segment's first block after the logged packs.
  [[nodiscard]] std::uint32_t end_block() const {
    return packs_.empty() ? 0 : packs_.back().pack.block + packs_.back().pack.blocks;
  }

 private:
  [[nodiscard]] Result<std::uint64_t> checksum_of(StoredPack stored) const;

  Fd rows_file_;
  Fd packs_file_;
  std::uint32_t size_ = 0;
  std::vector<StoredPack> packs_;
};

}  // namespace feedline::volume
