#pragma once

#include "app/control/messages.h"
#include "app/kubernetes/tenants.h"
#include "base/mutex.h"
#include "pools/loop.h"

namespace feedline::kubernetes {

/// Keeps the cluster's tables as the CachedTables say, through the daemon of this node, until it is
/// destroyed.
class CachedTables {
 public:
  CachedTables(pools::Api& api, Home home, const Tenants& tenants);

 private:
  struct Load {
    std::string revision;  // Of the resource that it is for.
    Mutex mutex;
    Progress progress;                // Guarded by mutex.
    std::optional<Result<>> outcome;  // Guarded by mutex.
    Instant ended;                    // Guarded by mutex.
    std::jthread thread;
  };

  Result<Duration> pass(const Cancel& cancel);
  Result<Json> status_for(const Json& resource, const TableList& loaded, const Endpoint& endpoint);
  void begin(const Json& resource, Load& load);
  void renew_credential_files(const std::vector<Json>& resources);
  Result<LoadTable> command_for(const Json& resource);
  Result<> put_secret(const Json& resource, const Endpoint& endpoint);

  pools::Api& api_;
  const Home home_;
  const Tenants& tenants_;
  std::map<std::string, Load> loads_;  // By the table's name. Only the loop uses it.
  Instant listed_;                     // When the loop last asked for the daemon's tables.
  Instant next_renewal_;
  pools::Loop loop_;
};

}  // namespace feedline::kubernetes
