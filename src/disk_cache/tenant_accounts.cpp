#include "disk_cache/tenant_accounts.h"

#include "base/units.h"

namespace feedline {
namespace {

/// A member that holds a tenant's data for other members has no mount of it, and sees only the reads.
constexpr Duration kActiveAfterUse = 10min;

/// Uses that are closer together than this count as one, so that cores seldom write to the account.
constexpr Duration kTenantUseResolution = 1s;

}  // namespace

Result<TenantAccount::Charge> TenantAccount::try_charge(const std::string& name, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  Charges with_it = charges_;
  with_it.emplace(name, bytes);
  if (const std::uint64_t total = total_of(with_it); total > charged_ && total + staged_bytes > quota_) {
    return fail(
        ErrorKind::too_large,
        "it needs {}, and the namespace {} holds {} of its quota of {} on this node. An administrator can "
        "raise the chart's tenantQuota",
        format_size(bytes), name_, format_size(held_bytes()), format_size(quota_));
  }
  return add(name, bytes);
}

TenantAccount::Charge TenantAccount::charge(const std::string& name, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  return add(name, bytes);
}

TenantAccount::Charge TenantAccount::add(const std::string& name, std::uint64_t bytes) {
  const auto entry = charges_.emplace(name, bytes);
  charged_ = total_of(charges_);
  return {this, [entry](TenantAccount* self) {
            const MutexLock lock(self->mutex_);
            self->charges_.erase(entry);
            self->charged_ = total_of(self->charges_);
          }};
}

std::uint64_t TenantAccount::total_of(const Charges& charges) {
  std::map<std::string_view, std::uint64_t> largest;
  std::uint64_t total = 0;
  for (const auto& [name, bytes] : charges) {
    const std::uint64_t before = std::exchange(largest[name], std::max(largest[name], bytes));
    total += largest[name] - before;
  }
  return total;
}

bool TenantAccount::is_active() const {
  return mounts_ > 0 || SteadyClock::now() < active_until_.load();
}

std::shared_ptr<void> TenantAccount::count_mount() {
  ++mounts_;
  return {this, [](TenantAccount* self) { --self->mounts_; }};
}

void TenantAccount::record_use() {
  if (const Instant until = SteadyClock::now() + kActiveAfterUse;
      until - active_until_.load() > kTenantUseResolution) {
    active_until_ = until;
  }
}

TenantAccount* TenantAccounts::of(const std::string& name) {
  if (name.empty()) {
    return nullptr;
  }
  const auto found = quotas_.find(quotas_.contains(name) ? name : "*");
  const TenantQuota quota = found != quotas_.end() ? found->second : TenantQuota{.share = 1};
  const auto bytes = quota.bytes + static_cast<std::uint64_t>(quota.share * static_cast<double>(capacity_));
  const MutexLock lock(mutex_);
  return &accounts_.try_emplace(name, name, bytes).first->second;
}

std::vector<const TenantAccount*> TenantAccounts::all() {
  const MutexLock lock(mutex_);
  std::vector<const TenantAccount*> all;
  all.reserve(accounts_.size());
  for (const auto& [name, account] : accounts_) {
    all.push_back(&account);
  }
  return all;
}

const TenantAccount* TenantAccounts::donor_for(const TenantAccount* taker) {
  const TenantAccount* donor = nullptr;
  std::uint64_t most = taker != nullptr ? taker->cached_bytes.load() : 0;
  for (const TenantAccount* account : all()) {
    if (const std::uint64_t bytes = account->cached_bytes;
        bytes > most && account != taker && account->is_active()) {
      donor = account;
      most = bytes;
    }
  }
  return donor;
}

}  // namespace feedline
