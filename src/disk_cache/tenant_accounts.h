// What each tenant takes of this machine's cache. A tenant *holds* the bytes that can't be evicted, up to its
// quota. Its other bytes are merely cached, and EvictionPolicy keeps other tenants from evicting them.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/result.h"
#include "core/tenant_quota.h"

namespace feedline {

/// Thread-safe.
class TenantAccount {
 public:
  /// Counts bytes as held until it is destroyed. Of the charges with one name only the largest counts, since
  /// one replaces the other.
  using Charge = std::shared_ptr<void>;

  TenantAccount(std::string name, std::uint64_t quota) : name_(std::move(name)), quota_(quota) {}

  /// Fails as `too_large` if the tenant would then hold more than its quota.
  Result<Charge> try_charge(const std::string& name, std::uint64_t bytes);
  Charge charge(const std::string& name, std::uint64_t bytes);

  /// What the quota leaves for unsent writes.
  [[nodiscard]] std::uint64_t staging_capacity() const { return quota_ - std::min(quota_, charged_.load()); }
  [[nodiscard]] std::uint64_t held_bytes() const { return charged_ + staged_bytes; }

  /// A tenant is active while it has a mount, and for a while after each use.
  [[nodiscard]] bool is_active() const;
  [[nodiscard]] std::shared_ptr<void> count_mount();
  void record_use();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t quota() const { return quota_; }

  std::atomic<std::uint64_t> staged_bytes = 0;
  std::atomic<std::uint64_t> cached_bytes = 0;

 private:
  using Charges = std::multimap<std::string, std::uint64_t>;

  Charge add(const std::string& name, std::uint64_t bytes) FL_REQUIRES(mutex_);
  static std::uint64_t total_of(const Charges& charges);

  const std::string name_;
  const std::uint64_t quota_;
  std::atomic<std::uint64_t> charged_ = 0;
  std::atomic<unsigned> mounts_ = 0;
  std::atomic<Instant> active_until_;
  Mutex mutex_;
  Charges charges_ FL_GUARDED_BY(mutex_);
};

/// Thread-safe. An account lives as long as this.
class TenantAccounts {
 public:
  TenantAccounts(TenantQuotas quotas, std::uint64_t capacity)
      : quotas_(std::move(quotas)), capacity_(capacity) {}

  /// Null for the empty name, which stands for the machine's owner.
  TenantAccount* of(const std::string& name);
  std::vector<const TenantAccount*> all();

  /// The active tenant that has the most bytes cached, unless `taker` has at least as many. Either may be
  /// null.
  const TenantAccount* donor_for(const TenantAccount* taker);

 private:
  const TenantQuotas quotas_;
  const std::uint64_t capacity_;
  Mutex mutex_;
  std::map<std::string, TenantAccount> accounts_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
