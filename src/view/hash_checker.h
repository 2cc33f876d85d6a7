// Checks large objects against the hashes that their source lists. A hash covers a whole object, and a reader
// can't wait for all of it. So an object is checked as soon as it is fully cached, and before the kernel may
// read its file. Once it has failed, nobody reads it until a new copy has passed.
#pragma once

#include "base/expiring_map.h"
#include "base/thread_group.h"
#include "disk_cache/disk_cache.h"

namespace feedline {

/// Thread-safe.
class HashChecker {
 public:
  /// Must drop all copies of the object's bytes.
  using Evict = std::function<void(const Object& object)>;

  explicit HashChecker(DiskCache& disk_cache);
  ~HashChecker();

  /// By default only this machine's disk cache drops them. Call it before the first use.
  void set_evict(Evict evict) { evict_ = std::move(evict); }

  /// Has the object checked in the background once it is fully cached.
  void watch(const Object& object, PrincipalId principal);

  /// Like `DiskCache::verify`, and fails if the bytes don't have their hash.
  Result<bool> verify(const Object& object, PrincipalId principal, const Cancel& cancel);

  /// If the object has failed its check, has `fetch` cache all of it again, and fails unless that passes.
  Result<> repair_if_wrong(const Object& object, PrincipalId principal, const std::function<void()>& fetch,
                           const Cancel& cancel);

 private:
  struct WatchedObject {
    Object object;
    PrincipalId principal = 0;
    Instant last_read;
  };

  /// Nothing unless all of the object can be read.
  std::optional<bool> has_its_hash(const Object& object, PrincipalId principal, const Cancel& cancel);
  void check_watched();

  DiskCache& disk_cache_;
  Evict evict_;
  SingleFlight<> checks_;  // By the object's ID, like the next two.
  SingleFlight<> repairs_;
  ExpiringMap<unsigned> failures_;
  std::atomic<bool> has_failures_ = false;
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  Lru<WatchedObject> watched_ FL_GUARDED_BY(mutex_);
  std::optional<PeriodicTask> ticker_;  // The first `watch` starts it.
};

}  // namespace feedline
