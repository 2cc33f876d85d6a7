#pragma once

#include "base/mutex.h"
#include "view/preload_selection.h"

namespace feedline {

/// Fetches the objects of a preload. A few that are unreadable don't stop it.
class PreloadFetch {
 public:
  struct Options {
    WallTime pinned_until;

    /// If set, the bytes go to their owners in the cluster, with these options. Otherwise they come here.
    std::optional<PeerFetchOptions> replication;

    std::function<void(std::uint64_t bytes)> on_cached;
  };

  PreloadFetch(View& view, Options options, const Cancel& cancel);

  /// These fail as `cancelled` once it is pointless to add more.
  Result<> add(const Object& object) { return bulk_fetch_.add(object); }
  Result<> add_range(const Object& object, ChunkRange range) { return bulk_fetch_.add_range(object, range); }

  /// Waits for all that was added. Returns whether the cache has had room for it.
  Result<bool> finish();

  /// Becomes true when the preload is cancelled, or has failed too often.
  [[nodiscard]] const Cancel& stop() const { return stop_; }

 private:
  BulkFetch::Options bulk_options();
  void record_part(const Object& object, std::uint64_t bytes, const Result<>& result);

  View& view_;
  const Options options_;
  const Cancel& cancel_;
  std::atomic<bool> given_up_ = false;
  const Cancel stop_ = [this] { return given_up_ || cancel_(); };

  Mutex mutex_;
  std::optional<Error> first_error_ FL_GUARDED_BY(mutex_);
  std::uint64_t failures_ FL_GUARDED_BY(mutex_) = 0;

  BulkFetch bulk_fetch_;
};

/// Verifies those of the objects that are weights or have a hash, if they are fully cached here.
Result<> verify_preloaded(View& view,
                          const std::function<Result<>(const ObjectVisitor& visit)>& for_each_object,
                          const Cancel& cancel);

/// The error of a pin that has begun, and finds the cache full.
std::unexpected<Error> no_room_for_pin();

}  // namespace feedline
