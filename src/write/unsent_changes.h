// `feedline unsent`: lists the changes that the source doesn't have yet, and retries or discards them.

#pragma once

#include "write/upload/upload_queue.h"

namespace feedline {
class View;
}

namespace feedline::writing {

SourceAccessPtr source_access_of(const std::shared_ptr<View>& view);

/// Thread-safe. A `path` stands for that name and for all beneath it.
class UnsentChanges {
 public:
  struct Item {
    std::string path;
    std::string_view action;
    std::uint64_t bytes = 0;
    std::string_view state;
    std::string cause;      ///< Of the change's last failure.
    std::string waits_for;  ///< The path of the refused change that blocks this one.
  };

  struct Discarded {
    std::size_t changes = 0;
    std::size_t saved_files = 0;
  };

  UnsentChanges(StateMutex& mutex, StateJournal& journal, Overlay& overlay, UploadQueue& queue,
                const SourceAccess& access)
      : mutex_(mutex), journal_(journal), overlay_(overlay), queue_(queue), access_(access) {}

  /// In the order in which the changes were made.
  std::vector<Item> list(std::string_view path);

  /// Where the mount's credentials are denied, the changes so far are sent with those of `view`.
  void offer_credentials(const std::shared_ptr<View>& view);

  /// Sends the changes at once, and waits until each has arrived, has failed or is blocked.
  Result<> retry(std::string_view path, const Cancel& cancel);

  /// Drops the changes, after which the mount shows what the source has under their paths. Unless `save_to`
  /// is empty, their files are first written to that folder. After a failure, nothing is dropped.
  Result<Discarded> discard(const std::string& path, const std::string& save_to, const Cancel& cancel);

 private:
  [[nodiscard]] Changes select(std::string_view path) const FL_REQUIRES(kStateLock);
  Result<> check_unused(const Changes& changes) FL_REQUIRES(kStateLock);
  Result<Discarded> save_and_drop(const Changes& suspended, const std::string& path,
                                  const std::string& save_to, const Cancel& cancel) FL_REQUIRES(kStateLock);
  void drop(const Changes& changes) FL_REQUIRES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  Overlay& overlay_;
  UploadQueue& queue_;
  const SourceAccess& access_;
};

}  // namespace feedline::writing
