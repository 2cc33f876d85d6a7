// This folder decides which changes have to wait for which. It sends nothing, and takes no lock.
//
// Sending one change at a time would preserve their order, but take a round trip for each. So changes form
// batches. Consecutive files whose paths differ only in their numbers, such as shards, are one batch, and are
// sent in parallel. Any other file begins a new batch, which waits for the earlier ones. That is how a marker
// such as `_SUCCESS` arrives after its data. Files with unlike names go in parallel only inside a long run,
// which FileRun explains. A change that the source refuses leaves its batch, and holds up only what
// ChangeDependencies names.

#pragma once

#include <array>
#include <set>

#include "write/order/file_run.h"

namespace feedline::writing {

/// Knows the barriers that have not ended. Not thread-safe.
class UploadOrder {
 public:
  /// Takes each new barrier, and returns the earlier ones that turn out to lie inside the run.
  std::vector<FileRun::Classified> extend_run(const Change& barrier, bool overwrites, Instant now);
  [[nodiscard]] std::uint64_t run() const { return run_.first_serial(); }
  void withdraw_from_run(const Change& change) { run_.withdraw(change.serial); }

  /// A barrier has to be erased before its run or its level changes. Erasing returns whether it was there.
  void insert(const Change& barrier);
  bool erase(const Change& barrier);

  [[nodiscard]] bool is_turn_of(const Change& change) const;

 private:
  FileRun run_;
  Instant last_added_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> barriers_;  // The batch and the serial of each.
  std::array<std::set<std::uint64_t>, FileRun::kMaxLevel + 1>
      by_level_;  // The serials of those inside a run.
};

}  // namespace feedline::writing
