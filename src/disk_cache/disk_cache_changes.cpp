// The part of DiskCache that writes, pins and evicts.
#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "disk_cache/disk_cache.h"
#include "disk_cache/evictor.h"

namespace feedline {
namespace {

constexpr std::size_t kMainDisk = 0;

}  // namespace

DiskSpace::ReservationPtr DiskCache::reserve(std::uint64_t bytes, const AdmissionOptions& admission) {
  return evictor_->reserve(bytes, admission);
}

std::size_t DiskCache::disk_of(const Object& object) {
  return disks_->size() == 1 ? 0 : shard_to_write(KeyedObject(object), disks_->shards_for(object)).id().disk;
}

CacheShard& DiskCache::shard_to_write(const KeyedObject& keyed, std::span<CacheShard* const> shards) {
  // A large object's chunks share one file.
  if (shards.size() > 1 && !keyed.object.is_small()) {
    for (CacheShard* shard : shards) {
      if (shard->find(keyed)) {
        return *shard;
      }
    }
  }
  return *shards.front();
}

bool DiskCache::write(const Object& object, std::uint64_t chunk, std::string_view bytes,
                      PrincipalId principal, DiskSpace::ReservationPtr& reservation,
                      PageCacheUse page_cache) {
  if (TenantAccount* tenant = reservation->tenant()) {
    eviction_policy_->record_tenant(eviction_unit_of(record_key(object)), *tenant);
  }
  const Result<> written = store(KeyedObject(object), chunk, bytes, principal, *reservation, page_cache);
  reservation->consume(bytes.size());
  return written.has_value();
}

Result<> DiskCache::store(const KeyedObject& keyed, std::uint64_t chunk, std::string_view bytes,
                          PrincipalId principal, const DiskSpace::Reservation& reservation,
                          PageCacheUse page_cache) {
  Result<> written;
  for (DiskMask tried = 0;;) {
    const std::vector<CacheShard*> shards = disks_->shards_for(keyed.object);
    CacheShard& target = shard_to_write(keyed, shards);
    if (target.id().is_on(tried)) {
      return written;
    }
    tried |= mask_of_disk(target.id().disk);
    const auto write_pinned = [&](WallTime pinned_until) {
      return target.write(keyed, chunk, bytes,
                          {.principal = principal,
                           .pinned_until = std::max(pinned_until, reservation.pinned_until()),
                           .is_copy = reservation.is_copy(),
                           .page_cache = page_cache});
    };
    const bool replaces_nothing = shards.size() == 1 || (!keyed.object.is_small() && target.find(keyed));
    written = replaces_nothing ? write_pinned({}) : supersede(keyed, shards, target, write_pinned);
    if (written || written.error().kind == ErrorKind::stale) {
      return written;
    }
    if (!disks_->on_write_error(target.id().disk, written.error())) {
      log::warning("the cache disk takes no more ({}), so reads pass through", written.error().message);
      // One disk's passing error must not keep the others from taking objects.
      if (disks_->size() == 1 || written.error().kind == ErrorKind::no_space) {
        space_->on_disk_full(kAllDisks);
      }
      return written;
    }
  }
}

Result<> DiskCache::supersede(const KeyedObject& keyed, std::span<CacheShard* const> shards,
                              CacheShard& target,
                              const std::function<Result<>(WallTime pinned_until)>& create) {
  WallTime pinned_until;
  std::vector<CacheShard*> superseded;
  for (CacheShard* shard : shards) {
    if (const std::optional<WallTime> pin = shard == &target ? std::nullopt : shard->find_pin(keyed)) {
      pinned_until = std::max(pinned_until, *pin);
      superseded.push_back(shard);
    }
  }
  FL_TRY(create(pinned_until));
  // The two indexes commit separately, and a kill between their commits must not lose the pin.
  if (pinned_until > WallClock::now()) {
    target.flush();
  }
  for (CacheShard* shard : superseded) {
    shard->drop_replaced(keyed);
  }
  return {};
}

Result<> DiskCache::adopt_file(const Object& object, const std::string& path,
                               std::span<const std::uint64_t> checksums, PrincipalId principal) {
  if (checksums.size() != divide_up(object.size, kBlockBytes)) {
    return fail(ErrorKind::failed, "{} checksums don't cover {} bytes", checksums.size(), object.size);
  }
  // Otherwise written files would fill the disk on which the next ones are staged.
  const double share = disks_->share_of(kMainDisk);
  if (share < 1 && static_cast<double>(disks_->disk_bytes_on(kMainDisk) + object.size) >
                       share * static_cast<double>(space_->capacity())) {
    return fail(ErrorKind::must_copy, "its disk has its share of the cache already");
  }
  CacheShard::Import import;
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    const auto blocks = checksums.subspan(chunk * (kChunkBytes / kBlockBytes),
                                          divide_up(object.bytes_in(chunk), kBlockBytes));
    import.chunks.push_back({.number = chunk, .checksums = {blocks.begin(), blocks.end()}});
  }
  const KeyedObject keyed(object);
  CacheShard& target = disks_->shard_on(kMainDisk, object);
  return supersede(keyed, disks_->shards_for(object), target, [&](WallTime pinned_until) -> Result<> {
    import.pinned_until = pinned_until;
    target.install(keyed, FL_TRY(target.link_file(path, object.size)), principal, import);
    return {};
  });
}

void DiskCache::rekey(const Object& from, const Object& to, PrincipalId principal,
                      const std::function<bool(std::uint64_t chunk)>& is_same) {
  const KeyedObject old_keyed(from);
  const std::optional<Found> found = from.id() == to.id() ? std::nullopt : look_up(old_keyed);
  auto detached = found ? found->shard->detach(old_keyed, to, is_same) : std::nullopt;
  if (!found || !detached) {
    return;
  }
  const KeyedObject keyed(to);
  CacheShard& target = disks_->shard_on(found->shard->id().disk, to);
  std::ignore = supersede(keyed, disks_->shards_for(to), target, [&](WallTime pinned_until) -> Result<> {
    CacheShard::LooseFile file = FL_TRY(target.link_file(detached->first.path(), to.size));
    CacheShard::Import import = std::move(detached->second);
    import.pinned_until = std::max(import.pinned_until, pinned_until);
    detached
        .reset();  // Unlinking the old name changes the file's ctime, so it comes before any verification.
    target.install(keyed, std::move(file), principal, import);
    return {};
  });
}

bool DiskCache::free_disk_space(std::uint64_t bytes) {
  disks_->on_write_error(kMainDisk, {.kind = ErrorKind::no_space, .message = "a write found no space"});
  space_->on_disk_full(mask_of_disk(kMainDisk));
  // Some more is for the writes that follow.
  constexpr std::uint64_t kSpareBytes = 4 * kMiB;
  return evictor_->evict(bytes + kSpareBytes);
}

void DiskCache::keep_free(double share) {
  // Within this margin the cache neither grows nor shrinks, so it doesn't do both in turn.
  constexpr double kMargin = 0.01;
  for (const auto& [disk, report] : std::views::enumerate(disks_->report())) {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(report.folder, error);
    const auto lacking_for = [&](double wanted) {
      const auto bytes = static_cast<std::uint64_t>(wanted * static_cast<double>(space.capacity));
      return error ? 0 : bytes - std::min<std::uint64_t>(bytes, space.available);
    };
    if (lacking_for(share + kMargin) > 0) {
      space_->on_disk_full(mask_of_disk(disk));
      if (lacking_for(share) > 0 && evictor_->evict(lacking_for(share))) {
        space_->on_disk_full(mask_of_disk(disk));
      }
    }
  }
}

void DiskCache::flush() {
  for (CacheShard* shard : disks_->all_shards()) {
    if (shard->id().is_on(disks_->working_disks())) {
      shard->flush();
    }
  }
}

void DiskCache::add_principal(const Object& object, PrincipalId principal) {
  const KeyedObject keyed(object);
  if (const std::optional<Found> found = look_up(keyed)) {
    found->shard->update(keyed, [&](CacheRecord& record) {
      record.add_principal(principal);
      return true;
    });
  }
}

void DiskCache::pin(const Object& object, WallTime until) {
  const KeyedObject keyed(object);
  if (const std::optional<Found> found = look_up(keyed); found && found->record.pinned_until < until) {
    found->shard->update(
        keyed, [&](CacheRecord& record) { return std::exchange(record.pinned_until, until) < until; });
  }
}

void DiskCache::set_pin(const Object& object, WallTime until) {
  const KeyedObject keyed(object);
  // A disk that was away may have brought back a second record.
  for (CacheShard* shard : disks_->shards_for(object)) {
    shard->update(keyed,
                  [&](CacheRecord& record) { return std::exchange(record.pinned_until, until) != until; });
  }
  eviction_policy_->defer(eviction_unit_of(keyed.key), {});
}

void DiskCache::mark_idle(const std::string& origin, const std::string& prefix) {
  eviction_policy_->mark_idle(record_prefix_of_folder(origin, prefix));
}

std::uint64_t DiskCache::evict(const std::string& origin, const std::string& path) {
  std::uint64_t freed = 0;
  for (CacheShard* shard : disks_->all_shards()) {
    for (const std::string& prefix : record_prefixes_of(origin, path)) {
      freed += shard->evict_all(prefix);
    }
  }
  return freed;
}

std::uint64_t DiskCache::cached_bytes(const std::string& origin, const std::string& path) {
  std::uint64_t bytes = 0;
  for (CacheShard* shard : disks_->all_shards()) {
    for (const std::string& prefix : record_prefixes_of(origin, path)) {
      bytes += shard->usage_of(prefix).first;
    }
  }
  return bytes;
}

DiskCache::Totals DiskCache::totals_beneath(const std::string& origin, const std::string& prefix) {
  Totals sum{.capacity = space_->capacity()};
  for (CacheShard* shard : disks_->all_shards()) {
    const auto [cached, pinned] = shard->usage_of(record_prefix_of_folder(origin, prefix));
    sum.used += cached;
    sum.pinned += pinned;
  }
  return sum;
}

void DiskCache::mark_as_replica(const ReplicatedObject& replicated, std::uint64_t chunk) {
  pin(replicated.object, replicated.pinned_until);
  const KeyedObject keyed(replicated.object);
  if (const std::optional<Found> found = look_up(keyed)) {
    found->shard->mark_as_replica(keyed, replicated, chunk);
  }
}

void DiskCache::mark_as_copy(const Object& object, std::uint64_t chunk) {
  const KeyedObject keyed(object);
  if (const std::optional<Found> found = look_up(keyed)) {
    found->shard->mark_as_copy(keyed, chunk);
  }
}

}  // namespace feedline
