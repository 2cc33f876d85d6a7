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
  TableController(ApiClient& api, DaemonHome home, const TenantPolicy& tenants);

 private:
  struct TableLoad {
    std::string revision;  // The resource's UID and generation.
    Mutex mutex;
    Progress progress FL_GUARDED_BY(mutex);
    std::optional<Result<>> result FL_GUARDED_BY(mutex);
    Instant ended FL_GUARDED_BY(mutex);
    std::jthread thread;
  };

  Result<Duration> reconcile(const Cancel& cancel);
  Result<Json> status_for(const Json& resource, const TableList& loaded, const EndpointInfo& endpoint);
  void start_load(const Json& resource, TableLoad& load);
  void renew_credential_files(const std::vector<Json>& resources);
  Result<LoadTable> command_for(const Json& resource);
  Result<> put_secret(const Json& resource, const EndpointInfo& endpoint);

  ApiClient& api_;
  const DaemonHome home_;
  const TenantPolicy& tenants_;
  std::map<std::string, TableLoad> loads_;  // By the table's name. Only the loop uses it.
  Instant listed_at_;                       // When the loop last asked for the daemon's tables.
  Instant next_renewal_;
  ReconcileLoop loop_;
};

}  // namespace feedline::kubernetes
