// What a namespace may read, and with which credentials.
//
// A tenant's environment is made from a list of what may be in it. So no variable of a Secret can name a file
// or a program of the node, and each cloud's search for the machine's identity is turned off.
#pragma once

#include "base/mutex.h"
#include "kubernetes/csi/csi_server.h"
#include "sources/address/caller.h"

namespace feedline::kubernetes {

/// Which identity in a cloud a service account stands for.
struct WorkloadIdentity {
  std::string aws_role;
  std::string azure_client;
  std::string azure_tenant;
  std::string gcp_audience;
  std::string gcp_account;

  bool operator==(const WorkloadIdentity&) const = default;
};

struct Tenant {
  std::string name_space;
  csi::StringMap secret;
  WorkloadIdentity identity;
  std::string service_account;
  std::string tokens;  ///< The account's, by audience, in the kubelet's JSON.
};

/// Thread-safe.
class TenantPolicy {
 public:
  /// A file of credentials is kept for so long after a `caller_for` last named it, and then only while a
  /// volume uses it. It is longer than the kubelet's pause between two tries to mount.
  static constexpr Duration kFileLifetime = 5min;

  /// The administrator's choices and credentials are in `environment`. Files of credentials go into `folder`,
  /// where the worker must find them.
  TenantPolicy(Environment environment, std::string folder);

  [[nodiscard]] const std::string& folder() const { return folder_; }

  [[nodiscard]] Result<Caller> caller_for(const Tenant& tenant) const;

  /// For a StorageClass, which only an administrator can write.
  [[nodiscard]] Result<Caller> caller_for_class(const csi::StringMap& secret) const;

  /// Refuses what is the node's own. `store` is that of a volume.
  [[nodiscard]] Result<> check(const std::string& name_space, const SourceAddress& source,
                               const std::optional<SourceAddress>& store = {}) const;

 private:
  [[nodiscard]] bool is_trusted(const std::string& name_space) const;
  Result<> add_secret(const Tenant& tenant, Environment& out) const;
  Result<> add_workload_identity(const Tenant& tenant, Environment& out) const;
  [[nodiscard]] Result<std::string> token_file(const Tenant& tenant, const std::string& audience) const;
  [[nodiscard]] Result<std::string> write_credential_file(const Tenant& tenant, const std::string& purpose,
                                                          const std::string& bytes) const;

  const Environment environment_;
  const std::string folder_;
  mutable Mutex write_mutex_;
};

}  // namespace feedline::kubernetes
