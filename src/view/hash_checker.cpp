#include "view/hash_checker.h"

#include "base/log.h"
#include "sources/content_hash.h"

namespace feedline {
namespace {

constexpr std::uint64_t kMaxObjects = 1024;
constexpr Duration kCheckInterval = 500ms;

/// A prefetch of the rest of an object ends sooner than this after its last read.
constexpr Duration kWatchTime = 1min;

/// An object whose second copy has failed too is not fetched again for this long.
constexpr Duration kRepairInterval = 1min;

std::unexpected<Error> wrong_hash() {
  return fail(ErrorKind::failed, "the bytes that the source sends don't have the hash that it lists");
}

}  // namespace

HashChecker::HashChecker(DiskCache& disk_cache)
    : disk_cache_(disk_cache),
      evict_([this](const Object& object) { disk_cache_.evict(object.origin, object.key); }),
      failures_(kMaxObjects),
      watched_(kMaxObjects) {}

HashChecker::~HashChecker() {
  stopping_ = true;
}

void HashChecker::watch(const Object& object, PrincipalId principal) {
  const MutexLock lock(mutex_);
  watched_.put(object.id(), {.object = object, .principal = principal, .last_read = SteadyClock::now()});
  if (!ticker_) {
    ticker_.emplace(kCheckInterval, [this] { check_watched(); });
  }
}

Result<bool> HashChecker::verify(const Object& object, PrincipalId principal, const Cancel& cancel) {
  const std::string id = object.id();
  auto checking = FL_TRY(checks_.lead(id, cancel));
  const std::optional<bool> is_right =
      disk_cache_.open_verified_file(object, principal) ? true : has_its_hash(object, principal, cancel);
  if (!is_right) {
    return false;
  }
  if (*is_right) {
    failures_.erase(id);
    return disk_cache_.verify(object, cancel);
  }
  log::warning(
      "{} doesn't have the hash that its source lists, so it is evicted. Whoever has read it so far "
      "may have got wrong bytes",
      printable(object.key));
  failures_.put(id, failures_.find(id).value_or(0) + 1);
  has_failures_ = true;
  evict_(object);
  return wrong_hash();
}

Result<> HashChecker::repair_if_wrong(const Object& object, PrincipalId principal,
                                      const std::function<void()>& fetch, const Cancel& cancel) {
  if (!has_failures_ || !failures_.find(object.id())) {
    return {};
  }
  const auto repairing = FL_TRY(repairs_.lead(object.id(), cancel));
  // The check that has failed may still be evicting the object.
  FL_TRY(checks_.lead(object.id(), cancel));
  if (!failures_.find(object.id())) {
    return {};
  }
  if (failures_.find(object.id(), kRepairInterval).value_or(0) > 1) {
    return wrong_hash();
  }
  fetch();
  if (!FL_TRY(verify(object, principal, cancel))) {
    return fail(ErrorKind::failed,
                "it has had a wrong hash, and could not be cached whole for another check");
  }
  return {};
}

std::optional<bool> HashChecker::has_its_hash(const Object& object, PrincipalId principal,
                                              const Cancel& cancel) {
  if (!disk_cache_.contains(object, {.count = object.chunks()})) {
    return std::nullopt;
  }
  const BlockingCall blocking;
  ContentHash hash(object.version, object.size);
  Buffer buffer(kChunkBytes);
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    const std::span<char> bytes = buffer.span().first(object.bytes_in(chunk));
    if (cancel() ||
        disk_cache_.read(object, principal, chunk * kChunkBytes, bytes) != DiskCache::ReadResult::hit) {
      return std::nullopt;
    }
    hash.add({bytes.data(), bytes.size()});
  }
  return hash.matches();
}

void HashChecker::check_watched() {
  std::vector<WatchedObject> all;
  MutexLock lock(mutex_);
  watched_.for_each("", [&](const WatchedObject& watched) { all.push_back(watched); });
  lock.unlock();
  for (const auto& [object, principal, last_read] : all) {
    const std::optional<CacheRecord> record = disk_cache_.find(object);
    const bool is_cached = record && record->cached_bytes == object.size;
    if (is_cached || SteadyClock::now() - last_read > kWatchTime) {
      const MutexLock erasing(mutex_);
      watched_.erase(object.id());
    }
    if (is_cached) {
      std::ignore = verify(object, principal, [this] { return stopping_.load(); });
    }
  }
}

}  // namespace feedline
