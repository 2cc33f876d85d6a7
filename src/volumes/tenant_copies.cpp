#include "volumes/tenant_copies.h"

#include "volumes/repository/repository_files.h"
#include "volumes/types/volume_fields.h"

namespace feedline::volume {

struct TenantCopyList {
  std::vector<TenantCopy> copies;
};

// NOLINTBEGIN(misc-use-internal-linkage)
FL_FIELDS(TenantCopy, tenant, folder, prefix, version)
FL_FIELDS(TenantCopyList, copies)
// NOLINTEND(misc-use-internal-linkage)

namespace {

using TenantCopyFile = std::variant<TenantCopyList>;
constexpr std::array<std::string_view, 1> kTenantCopyFormats{"tenant-copies-1"};

std::string charge_name_of(const TenantCopy& copy) {
  return format_text("{}/{}{}", copy.folder, copy.prefix, copy.version.build);
}

std::uint64_t bytes_of_copy(const TenantCopy& copy) {
  return copy.version.bytes + copy.version.index_bytes;
}

}  // namespace

TenantCopies::TenantCopies(std::string file, Repositories& repositories, TenantAccounts& accounts)
    : file_(std::move(file)), repositories_(repositories), accounts_(accounts) {
  const auto stored = decode_named<TenantCopyFile>(read_file(file_, kGiB).value_or(""), kTenantCopyFormats);
  for (const TenantCopy& copy :
       stored ? std::get<TenantCopyList>(*stored).copies : std::vector<TenantCopy>()) {
    TenantAccount* account = accounts_.of(copy.tenant);
    if (account != nullptr && disk_bytes_of(storage_of(copy).index_path(copy.version.build)) > 0) {
      entries_.push_back(
          {.copy = copy, .charge = account->charge(charge_name_of(copy), bytes_of_copy(copy))});
    }
  }
}

Result<> TenantCopies::add(const std::string& tenant, const OpenVersion& opened, const Cancel& cancel) {
  TenantAccount* account = accounts_.of(tenant);
  if (account == nullptr || !opened.is_copied()) {
    return {};
  }
  const TenantCopy copy{.tenant = tenant,
                        .folder = opened.local.repository().path_of(""),
                        .prefix = opened.local.prefix(),
                        .version = opened.version};
  const MutexLock lock(mutex_);
  Result<TenantAccount::Charge> charge = account->try_charge(charge_name_of(copy), bytes_of_copy(copy));
  while (!charge && bytes_of_copy(copy) <= account->quota() && FL_TRY(drop_oldest(copy, cancel))) {
    charge = account->try_charge(charge_name_of(copy), bytes_of_copy(copy));
  }
  Entry entry{.copy = copy, .charge = FL_TRY(std::move(charge))};
  std::erase_if(entries_, [&](const Entry& old) {
    return old.copy.tenant == tenant && charge_name_of(old.copy) == charge_name_of(copy);
  });
  entries_.push_back(std::move(entry));
  return save();
}

VolumeStorage TenantCopies::storage_of(const TenantCopy& copy) {
  return {repositories_.open_folder(copy.folder), copy.prefix};
}

Result<bool> TenantCopies::drop_oldest(const TenantCopy& spared, const Cancel& cancel) {
  const auto oldest = std::ranges::find_if(entries_, [&](const Entry& entry) {
    const TenantCopy& copy = entry.copy;
    return copy.tenant == spared.tenant && charge_name_of(copy) != charge_name_of(spared) &&
           !is_open(storage_of(copy).index_path(copy.version.build));
  });
  if (oldest == entries_.end()) {
    return false;
  }
  const TenantCopy copy = oldest->copy;
  entries_.erase(oldest);
  const bool is_anothers_too = std::ranges::any_of(
      entries_, [&](const Entry& other) { return charge_name_of(other.copy) == charge_name_of(copy); });
  FL_TRY(is_anothers_too ? GcResult()
                         : repositories_.drop_from_copy(storage_of(copy), copy.version.number, cancel));
  return save().transform([] { return true; });
}

Result<> TenantCopies::save() {
  TenantCopyList list;
  for (const Entry& entry : entries_) {
    list.copies.push_back(entry.copy);
  }
  return replace_file(file_, encode_named(TenantCopyFile(list), kTenantCopyFormats));
}

}  // namespace feedline::volume
