#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "view/view.h"

namespace feedline {

/// Fetches all that a view shows, or some of it, ahead of its readers. What is cached already is not fetched
/// again, so a second preload resumes where the first was stopped. The files that earlier jobs have read as
/// they started come first.
class Preload {
 public:
  struct Options {
    std::optional<std::vector<std::string>> paths;  ///< Files and folders, relative to the view's root.
    WallTime pinned_until;
    unsigned replicas = 1;  ///< How many members of a cluster get the bytes. This one needn't be among them.
    bool here = false;      ///< All bytes come to this member, as they do for a reader.
    bool only_recorded = false;  ///< Only the files that jobs have read as they started.
  };

  struct Progress {
    std::uint64_t files = 0;  ///< This and `bytes` grow until the scan is over.
    std::uint64_t bytes = 0;
    std::uint64_t done_bytes = 0;
    bool scanned = false;
  };

  Preload(View& view, Options options) : view_(view), cache_(view.cache()), options_(std::move(options)) {}

  /// Counts the files and bytes to fetch. Refuses a path that is missing, and a pin that can't fit.
  Result<> scan(const Cancel& cancel);

  /// Without a pin, a full cache ends the preload early with no error. The progress then shows the shortfall.
  Result<> fetch(const Cancel& cancel);

  /// Thread-safe.
  [[nodiscard]] Progress progress() const;

 private:
  using Visitor = std::function<Result<>(const Object& object)>;

  Result<> for_each_object(const Visitor& visit, const Cancel& cancel);
  Result<> for_each_recorded_first(const Visitor& visit, const Cancel& cancel);
  Result<> for_each_recorded(const Visitor& visit, const Cancel& cancel);
  Result<> verify(const Cancel& cancel);
  Result<> visit_path(const std::string& path, const TreeWalker::Visitor& visit, const Cancel& cancel);
  void record_part(const Object& object, std::uint64_t bytes, const Result<>& result);
  [[nodiscard]] bool is_distributed() const { return view_.peers() != nullptr && !options_.here; }
  [[nodiscard]] bool pins() const { return options_.pinned_until != WallTime(); }

  View& view_;
  Cache& cache_;
  const Options options_;
  std::vector<std::string> recorded_;  // Keys, from `scan`.
  std::atomic<std::uint64_t> files_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<std::uint64_t> done_bytes_ = 0;
  std::atomic<bool> scanned_ = false;
  std::atomic<bool> given_up_ = false;

  Mutex mutex_;
  std::optional<Error> first_error_ FL_GUARDED_BY(mutex_);
  std::uint64_t failures_ FL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
