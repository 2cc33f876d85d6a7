// The user's way to see the changes that the source doesn't have yet, and to deal with those that it refuses.

#pragma once

#include "write/upload/upload_queue.h"

namespace feedline::writing {

/// Thread-safe. A `path` stands for that name and for all beneath it.
class UnsentChanges {
 public:
  struct Item {
    std::string path;
    std::string_view action;
    std::uint64_t bytes = 0;
    std::string_view state;
    std::string cause;      ///< Of its last failure.
    std::string waits_for;  ///< The path of the refused change that blocks it.
  };

  struct Discarded {
    std::size_t changes = 0;
    std::size_t saved_files = 0;
  };

  UnsentChanges(Overlay& ledger, UploadQueue& order) : ledger_(ledger), order_(order) {}

  /// In the order in which they were made.
  std::vector<Item> list(std::string_view path);

  /// Where the mount's credentials are refused, the changes so far are sent with those of `view`.
  void offer_credentials(const std::shared_ptr<View>& view);

  /// Sends them now, and waits until each has arrived, has failed or is blocked.
  Result<> retry(std::string_view path, const Cancel& cancel);

  /// Drops them, after which the mount shows what the source has under their names. Unless `save_to` is
  /// empty, their files are first written to that folder. If it fails, nothing is dropped.
  Result<Discarded> discard(const std::string& path, const std::string& save_to, const Cancel& cancel);

 private:
  // These need the lock.
  [[nodiscard]] Changes select(std::string_view path) const;
  Result<> check_unused(const Changes& changes);
  void drop(const Changes& changes);

  Overlay& ledger_;
  UploadQueue& order_;
};

}  // namespace feedline::writing
