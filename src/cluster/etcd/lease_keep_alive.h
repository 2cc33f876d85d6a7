#pragma once

#include <thread>

#include "base/mutex.h"
#include "cluster/etcd/etcd_client.h"

namespace feedline::cluster {

/// Acquires and renews this member's lease in etcd, to which its entry and its locks are attached. The lease
/// outlives the worker. Thread-safe.
class LeaseKeepAlive {
 public:
  /// The lease then survives two failed renewals.
  static constexpr int kRenewalsPerTtl = 3;

  struct Options {
    std::string file;  ///< Holds the lease's ID, for the next worker.
    Duration ttl = 10s;
    std::string key;  ///< The member's entry, which is put under each new lease.
    std::string value;
  };

  LeaseKeepAlive(EtcdClient& etcd, Options options);

  /// The lease, while it is certain that etcd still honours it. Otherwise 0.
  [[nodiscard]] LeaseId confirmed() const;

  /// How often this member has registered again because its lease had run out.
  [[nodiscard]] unsigned lost_leases() const { return lost_leases_; }

  /// Why etcd can't be used. Empty if it can.
  [[nodiscard]] std::string problem() const;

 private:
  void run(const Cancel& stop);

  /// Returns how long to wait before the next renewal.
  Result<Duration> renew(const Cancel& stop);

  EtcdClient& etcd_;
  const Options options_;
  std::atomic<unsigned> lost_leases_ = 0;
  LeaseId lease_;  // Only thread_ uses these three.
  bool is_registered_ = false;
  bool has_expired_ = false;

  mutable Mutex mutex_;
  LeaseId confirmed_ FL_GUARDED_BY(mutex_) = 0;
  Instant confirmed_until_ FL_GUARDED_BY(mutex_);
  std::string problem_ FL_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace feedline::cluster
