// This folder decides what a namespace (a tenant) may read, and with which credentials. It also parses a
// volume's attributes.
//
// A tenant's environment is built from a list of allowed variables. So no key of a Secret can name a file or
// a program of the node, and each cloud's lookup of the machine's identity is turned off.
#pragma once

#include "base/mutex.h"
#include "kubernetes/csi_requests.h"
#include "sources/address/caller.h"

namespace feedline::kubernetes {

/// The cloud identity that a service account stands for.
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
  std::string tokens;         ///< The service account's tokens by audience, in the kubelet's JSON.
  std::string volume_folder;  ///< If not empty, that volume's mount follows later changes of the Secret.
};

/// Thread-safe.
class TenantPolicy {
 public:
  /// A credential file stays this long after `caller_for` last returned it, and after that only while a
  /// volume uses it. This is longer than the kubelet's pause between two attempts to mount.
  static constexpr Duration kFileLifetime = 5min;

  /// `environment` has the administrator's settings and credentials. Credential files go into `folder`, which
  /// the worker must be able to read.
  TenantPolicy(Environment environment, std::string folder);

  [[nodiscard]] const std::string& folder() const { return folder_; }

  [[nodiscard]] Result<Caller> caller_for(const Tenant& tenant) const;

  /// For a StorageClass, which only an administrator can write.
  [[nodiscard]] Result<Caller> caller_for_class(const csi::StringMap& secret) const;

  /// Refuses the node's own files, volumes and named sources, unless the administrator allows them. `store`
  /// is a volume's repository.
  [[nodiscard]] Result<> check(const std::string& name_space, const SourceAddress& source,
                               const std::optional<SourceAddress>& store = {}) const;

  /// Writes a file that the worker reads, and returns its path. That depends only on the namespace and
  /// `purpose`.
  [[nodiscard]] Result<std::string> write_file(const Tenant& tenant, const std::string& purpose,
                                               const std::string& bytes) const;

 private:
  [[nodiscard]] bool is_trusted(const std::string& name_space) const;
  Result<> add_secret(const Tenant& tenant, Environment& out) const;
  Result<> add_workload_identity(const Tenant& tenant, Environment& out) const;
  [[nodiscard]] Result<std::string> token_file(const Tenant& tenant, const std::string& audience) const;
  Result<> add_rotated_file(const Tenant& tenant, Environment& out) const;

  const Environment environment_;
  const std::string folder_;
  mutable Mutex write_mutex_;  // Orders the writes of credential files.
};

}  // namespace feedline::kubernetes
