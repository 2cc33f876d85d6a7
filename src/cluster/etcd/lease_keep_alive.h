#pragma once

#include <thread>

#include "base/mutex.h"
#include "cluster/etcd/etcd_client.h"

namespace feedline::cluster {

/// This member's lease in etcd, on which its entry and its locks hang. It outlives the worker. Thread-safe.
class LeaseKeepAlive {
 public:
  /// So two renewals may fail.
  static constexpr int kRenewalsPerTtl = 3;

  struct Options {
    std::string file;  ///< Where the lease waits for the next worker.
    Duration ttl = 10s;
    std::string key;
    std::string value;
  };

  LeaseKeepAlive(EtcdClient& etcd, Options options);

  /// The lease, while it is certain that etcd still honours it. Otherwise 0.
  [[nodiscard]] LeaseId confirmed() const;

  /// Why etcd can't be used. Empty if it can.
  [[nodiscard]] std::string problem() const;

 private:
  void run(const Cancel& stop);

  /// Returns how long to wait before the next.
  Result<Duration> renew(const Cancel& stop);

  EtcdClient& etcd_;
  const Options options_;
  LeaseId lease_;  // This and is_entered_ are the thread's own.
  bool is_registered_ = false;

  mutable Mutex mutex_;  // Guards all of the below but thread_.
  LeaseId confirmed_ = 0;
  Instant confirmed_until_;
  std::string problem_;

  std::jthread thread_;
};

}  // namespace feedline::cluster
