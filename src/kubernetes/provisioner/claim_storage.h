// Dynamic claims. Each is a prefix beneath its StorageClass's source, and that prefix is its ID. A hidden
// marker beside the prefix says that it is a claim, so nothing else is ever deleted.
#pragma once

#include "kubernetes/tenants/tenant_policy.h"
#include "sources/http/spool.h"

namespace feedline::kubernetes {

/// Thread-safe, and each call may be repeated.
class ClaimStorage {
 public:
  explicit ClaimStorage(const TenantPolicy& tenants) : tenants_(tenants) {}

  Result<csi::CreatedVolume> create(const csi::CreateRequest& claim, const Cancel& cancel);

  /// Fails as `not_found`.
  Result<> find(const std::string& volume, const csi::StringMap& secret, const Cancel& cancel);

  /// With all of its objects. If it is cancelled, the next call goes on.
  Result<> remove(const std::string& volume, const csi::StringMap& secret, const Cancel& cancel);

 private:
  Result<std::unique_ptr<Source>> open(const SourceAddress& address, const csi::StringMap& secret,
                                       const Cancel& cancel);

  const TenantPolicy& tenants_;
  SpoolCache no_spools_{"", {}};  // Only sources that can't be written have any.
};

}  // namespace feedline::kubernetes
