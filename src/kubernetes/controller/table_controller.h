#pragma once

#include "base/mutex.h"
#include "control/control_messages.h"
#include "kubernetes/client/reconcile_loop.h"
#include "kubernetes/tenants/tenant_policy.h"

namespace feedline::kubernetes {

/// Loads and drops the cluster's tables to match the CachedTable resources, through this node's daemon, until
/// it is destroyed.
class TableController {
 public:
  /// How jobs reach the tables.
  struct Access {
    std::string flight_url;  ///< That of a Service with all nodes.
    std::string name_space;  ///< Of the Secret with the nodes' authority.
    std::string secret;
  };

  TableController(ApiClient& api, DaemonHome home, const TenantPolicy& tenants, Access access);

 private:
  struct TableLoad {
    std::string revision;  // The resource's UID and generation.
    Mutex mutex;
    Progress progress FL_GUARDED_BY(mutex);
    std::optional<Result<>> result FL_GUARDED_BY(mutex);
    Instant ended FL_GUARDED_BY(mutex);
    std::jthread thread;
  };

  Result<Duration> reconcile(const ObjectList& resources, const Cancel& cancel);
  Result<Json> status_for(const Json& resource, const TableList& loaded, const EndpointInfo& endpoint,
                          const Cancel& cancel);
  Result<> check(const Json& resource, const EndpointInfo& endpoint, const Cancel& cancel);
  void start_load(const Json& resource, TableLoad& load);
  Result<LoadTable> command_for(const Json& resource);
  Result<> put_secret(const Json& resource, const EndpointInfo& endpoint);

  ApiClient& api_;
  const DaemonHome home_;
  const TenantPolicy& tenants_;
  const Access access_;
  std::map<std::string, TableLoad> loads_;     // By the table's name. Only the loop uses it.
  Instant listed_at_;                          // When the loop last asked for the daemon's tables.
  std::map<std::string, Instant> next_check_;  // By the name of a table that is ready.
  ReconcileLoop loop_;
};

/// Drops every table of the cluster, so that no node keeps its rows pinned.
Result<> drop_all_tables(const DaemonHome& home, const Cancel& cancel);

}  // namespace feedline::kubernetes
