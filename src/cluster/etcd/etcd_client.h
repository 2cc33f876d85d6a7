// This folder talks to etcd. EtcdClient, below, makes the calls, LeaseKeepAlive renews this member's lease,
// and EtcdWatcher watches the keys that all members share.
//
// The client has only the few calls of etcd's version 3 that a cluster needs. It uses the JSON gateway that
// every etcd serves, so that the cache doesn't depend on gRPC. All keys are relative to the cluster's own
// prefix, /feedline/NAME/.
#pragma once

#include <atomic>
#include <optional>

#include "base/mutex.h"
#include "cluster/etcd_address/etcd_address.h"
#include "net/http_client.h"

namespace feedline::cluster {

using LeaseId = std::int64_t;  ///< 0 means no lease.
using Revision = std::int64_t;

struct KeyValue {
  std::string key;
  std::optional<std::string> value;  ///< Nothing if it was deleted.
  Revision revision = 0;             ///< The revision of its last change.
};

/// Thread-safe. A call tries each endpoint once, briefly, and then fails as `unavailable`.
class EtcdClient {
 public:
  struct RangeResponse {
    std::vector<KeyValue> pairs;
    Revision revision = 0;  ///< The revision at which they were read.
  };

  explicit EtcdClient(EtcdAddress address);

  Result<LeaseId> grant_lease(Duration ttl, const Cancel& cancel);

  /// Returns the lease's TTL, which is zero if the lease has expired.
  Result<Duration> renew_lease(LeaseId lease, const Cancel& cancel);

  Result<RangeResponse> read_prefix(const std::string& prefix, const Cancel& cancel);

  /// Fails as `not_found` if the lease has expired.
  Result<> put(const std::string& key, std::string_view value, LeaseId lease, const Cancel& cancel);

  /// Puts all of the pairs, unless a key that starts with one of `prefixes` was put after the revision
  /// `seen`. Returns whether it wrote them.
  Result<bool> put_unless_changed(const std::vector<std::string>& prefixes, Revision seen,
                                  const std::vector<KeyValue>& pairs, LeaseId lease, const Cancel& cancel);

  Result<> erase(const std::string& key, const Cancel& cancel);

  /// Reports each change after the revision `seen`, until cancelled.
  Result<> watch(const std::string& prefix, Revision seen,
                 const std::function<void(std::vector<KeyValue>)>& on_changes, const Cancel& cancel);

  /// Counts the failures of endpoints. A watch that a network partition has cut gets no error, so it should
  /// be restarted when this grows.
  [[nodiscard]] std::size_t failures() const { return failures_; }

 private:
  /// Takes and returns JSON.
  Result<std::string> post(std::string_view path, const std::string& body, const Cancel& cancel);
  Result<std::string> post_to(const std::string& url, std::string_view path, const std::string& body,
                              const Cancel& cancel, const HttpClient::BodySink& sink = {});
  Result<std::string> token_for(const std::string& url, const Cancel& cancel);

  const EtcdAddress address_;
  const std::string root_;
  HttpClient http_;
  std::atomic<std::size_t> failures_ = 0;  // Also selects the endpoint, so a failure moves on to the next.

  Mutex mutex_;
  std::string token_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
