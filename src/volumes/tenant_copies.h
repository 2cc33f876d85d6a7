// The copies of volumes that tenants have preloaded. They count against a tenant's quota. A tenant can't
// evict one itself, so its copies that are not mounted make way for its next, the least recently preloaded
// first.
#pragma once

#include "volumes/repository/repositories.h"

namespace feedline::volume {

struct TenantCopy {
  std::string tenant;
  std::string folder;  ///< Of the repository's copy.
  std::string prefix;
  VersionRecord version;
};

/// The list is stored in a file. Thread-safe.
class TenantCopies {
 public:
  TenantCopies(std::string file, Repositories& repositories, TenantAccounts& accounts);

  /// Call it before downloading. It fails as `too_large` if the tenant's other copies can't make room.
  Result<> add(const std::string& tenant, const OpenVersion& opened, const Cancel& cancel);

 private:
  struct Entry {
    TenantCopy copy;
    TenantAccount::Charge charge;
  };

  VolumeStorage storage_of(const TenantCopy& copy);

  /// Returns whether the tenant had a copy that is not mounted.
  Result<bool> drop_oldest(const TenantCopy& spared, const Cancel& cancel) FL_REQUIRES(mutex_);
  Result<> save() FL_REQUIRES(mutex_);

  const std::string file_;
  Repositories& repositories_;
  TenantAccounts& accounts_;
  Mutex mutex_;
  std::vector<Entry> entries_ FL_GUARDED_BY(mutex_);  // The oldest is first.
};

}  // namespace feedline::volume
