// The few calls of etcd's version 3 that a cluster needs, through the JSON gateway that every etcd serves.
// That spares the cache a dependency on gRPC. All keys are relative to the cluster's own prefix,
// /feedline/NAME/.
#pragma once

#include <atomic>
#include <optional>

#include "base/mutex.h"
#include "cluster/etcd_address/etcd_address.h"
#include "net/http_client.h"

namespace feedline::cluster {

using LeaseId = std::int64_t;  ///< 0 is none.
using Revision = std::int64_t;

/// Thread-safe. A call tries each endpoint once, briefly, and then fails as `unavailable`.
class EtcdClient {
 public:
  struct KeyValue {
    std::string key;
    std::optional<std::string> value;  ///< Nothing if it was deleted.
    Revision revision = 0;             ///< Of its last change.
  };

  struct RangeResponse {
    std::vector<KeyValue> pairs;
    Revision revision = 0;  ///< As of which they are.
  };

  explicit EtcdClient(EtcdAddress address);

  Result<LeaseId> grant_lease(Duration ttl, const Cancel& cancel);

  /// Returns the lease's term, which is zero if it has run out.
  Result<Duration> renew_lease(LeaseId lease, const Cancel& cancel);

  /// Those whose keys start with `prefix`.
  Result<RangeResponse> read_prefix(const std::string& prefix, const Cancel& cancel);

  /// Fails as `not_found` if the lease has run out.
  Result<> put(const std::string& key, std::string_view value, LeaseId lease, const Cancel& cancel);

  /// The same, unless a key that starts with `prefix` was put after `seen`. Returns whether it was done.
  Result<bool> put_unless_changed(const std::string& prefix, Revision seen, const std::string& key,
                                  std::string_view value, LeaseId lease, const Cancel& cancel);

  Result<> erase(const std::string& key, const Cancel& cancel);

  /// Passes on each change after `seen`, until cancelled. Fails as `stale` if etcd has forgotten some.
  Result<> watch(const std::string& prefix, Revision seen,
                 const std::function<void(std::vector<KeyValue>)>& on_changes, const Cancel& cancel);

  /// Grows whenever an endpoint fails. A watch that a partition has cut hears nothing of it, and should start
  /// anew.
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
  std::atomic<std::size_t> failures_ = 0;  // It also chooses the endpoint.

  Mutex mutex_;
  std::string token_;  // Guarded by mutex_.
};

}  // namespace feedline::cluster
