// The storage of dynamically provisioned claims. Each claim is a prefix beneath its StorageClass's source,
// and that prefix is its volume ID. A hidden marker object beside the prefix says that it is a claim, so
// nothing else is ever deleted.
#pragma once

#include "kubernetes/tenants/tenant_policy.h"
#include "sources/address/storage_options.h"
#include "sources/factory/shared_source_state.h"

namespace feedline::kubernetes {

/// Thread-safe, and each method is idempotent.
class ClaimStorage {
 public:
  explicit ClaimStorage(const TenantPolicy& tenants) : tenants_(tenants) {}

  Result<csi::CreatedVolume> create(const csi::CreateRequest& claim, const Cancel& cancel);

  /// Fails as `not_found` if the volume is not a claim.
  Result<> find(const std::string& volume, const csi::StringMap& secret, const Cancel& cancel);

  /// Deletes the volume with all of its objects. If it is cancelled, the next call continues.
  Result<> remove(const std::string& volume, const csi::StringMap& secret, const Cancel& cancel);

 private:
  Result<std::unique_ptr<Source>> open(const SourceAddress& address, const csi::StringMap& secret,
                                       const Cancel& cancel, const StorageOptions& storage = {});

  const TenantPolicy& tenants_;
  SharedSourceState source_state_{.spools = {"", {}}};  // Only read-only sources use spools.
};

}  // namespace feedline::kubernetes
