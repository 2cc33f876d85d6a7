// DiskCache's reads and writes. Eviction, import, recovery and replicas are in the files beside this one.
#include "disk_cache/disk_cache.h"

#include <ranges>

#include "base/log.h"
#include "base/packing.h"

namespace feedline {
namespace {

constexpr std::uint32_t kIndexFormat = 1;

/// A pack's file is removed only with its last object, so a small cache has small packs.
constexpr std::uint64_t kPacksPerCache = 64;
constexpr std::uint64_t kMaxPackBytes = 64 * kMiB;

/// The index's write-ahead log takes 1/256 of the capacity, up to a limit.
constexpr std::uint64_t kIndexLogShare = 256;
constexpr std::uint64_t kMaxIndexLogBytes = 16 * kMiB;

constexpr std::uint64_t kMaxVerifiedFiles = 65'536;
constexpr Duration kMaintenanceInterval = 250ms;

}  // namespace

Result<std::unique_ptr<DiskCache>> DiskCache::open(Options options) {
  FL_TRY(make_private_folder(options.folder + "/data"));
  auto database =
      FL_TRY(Database::open({.path = options.folder + "/index.db",
                             .format = kIndexFormat,
                             .log_limit = std::min(options.capacity / kIndexLogShare, kMaxIndexLogBytes),
                             .disk = options.disk}));
  return std::unique_ptr<DiskCache>(new DiskCache(std::move(options), std::move(database)));
}

DiskCache::DiskCache(Options options, std::unique_ptr<Database> database)
    : pack_bytes_(std::clamp(options.capacity / kPacksPerCache, kChunkBytes, kMaxPackBytes)),
      eviction_policy_(options.capacity),
      index_(std::move(database), eviction_policy_),
      files_(options.folder + "/data", *options.disk),
      space_(options.capacity,
             [this, other = std::move(options.other_bytes)] {
               return files_.disk_bytes() + index_.database().disk_bytes() + other();
             }),
      verified_(kMaxVerifiedFiles) {
  index_.check_files(files_.ids());
  maintain();
  maintenance_ticker_.emplace(kMaintenanceInterval, [this] { maintain(); });
}

DiskCache::ReadResult DiskCache::read(const Object& object, PrincipalId principal, std::uint64_t offset,
                                      std::span<char> out) {
  std::optional<CacheRecord> record = find(object);
  if (!record) {
    return ReadResult::miss;
  }
  const std::uint64_t chunk = offset / kChunkBytes;
  const std::optional<Checksums> checksums =
      record->is_packed() ? std::move(record->checksums) : index_.find_chunk(record->file, chunk);
  if (!checksums) {
    return ReadResult::miss;
  }
  if (!std::ranges::contains(record->principals, principal)) {
    return ReadResult::unauthorized;
  }
  if (const Result<> intact = read_chunk(*record, *checksums, offset, out); !intact) {
    discard_damaged(object, *record, chunk, intact.error());
    return ReadResult::miss;
  }
  return ReadResult::hit;
}

Result<> DiskCache::read_chunk(const CacheRecord& record, const Checksums& checksums, std::uint64_t offset,
                               std::span<char> out) {
  const DataFolder::SharedFd file = FL_TRY(files_.open(record.file));
  const std::uint64_t start = offset - (offset % kChunkBytes);
  return read_checked({.file = *file,
                       .position = record.position + start,
                       .size = std::min(kChunkBytes, record.size - start),
                       .checksums = checksums},
                      offset - start, out);
}

std::optional<CacheRecord> DiskCache::find(const Object& object) {
  std::optional<CacheRecord> record = index_.find(record_key(object));
  return record && record->describes(object) && files_.has(record->file) ? std::move(record) : std::nullopt;
}

std::optional<DiskCache::ChunkLocation> DiskCache::locate(const Object& object, std::uint64_t chunk) {
  std::optional<CacheRecord> record = find(object);
  if (!record) {
    return std::nullopt;
  }
  std::optional<Checksums> checksums =
      record->is_packed() ? std::move(record->checksums) : index_.find_chunk(record->file, chunk);
  DataFolder::SharedFd file = files_.open(record->file).value_or(nullptr);
  if (!checksums || !file) {
    return std::nullopt;
  }
  return ChunkLocation{.file = std::move(file),
                       .position = record->position + (chunk * kChunkBytes),
                       .checksums = *std::move(checksums),
                       .principals = std::move(record->principals)};
}

bool DiskCache::contains(const Object& object, std::uint64_t chunk) {
  const std::optional<CacheRecord> record = find(object);
  return record && (record->is_packed() || index_.find_chunk(record->file, chunk));
}

bool DiskCache::contains(const Object& object, ChunkRange range) {
  return std::ranges::all_of(std::views::iota(range.first, range.first + range.count),
                             [&](std::uint64_t chunk) { return contains(object, chunk); });
}

void DiskCache::add_principal(const Object& object, PrincipalId principal) {
  const MutexLock lock(mutex_);
  if (const std::optional<CacheRecord> old = find(object)) {
    CacheRecord record = *old;
    record.add_principal(principal);
    index_.replace(record_key(object), old, record);
  }
}

void DiskCache::pin(const Object& object, WallTime until) {
  const MutexLock lock(mutex_);
  if (const std::optional<CacheRecord> old = find(object); old && old->pinned_until < until) {
    CacheRecord record = *old;
    record.pinned_until = until;
    index_.replace(record_key(object), old, record);
  }
}

void DiskCache::set_pin(const Object& object, WallTime until) {
  const MutexLock lock(mutex_);
  if (const std::optional<CacheRecord> old = find(object); old && old->pinned_until != until) {
    CacheRecord record = *old;
    record.pinned_until = until;
    index_.replace(record_key(object), old, record);
    eviction_policy_.defer(eviction_unit_of(record_key(object)), {});
  }
}

std::optional<Object> DiskCache::find_local_object(const std::string& origin, const std::string& key) {
  Object object{.origin = origin, .key = key};
  for (const std::string& prefix : {plain_record_key(origin, key), huge_record_prefix(origin, key)}) {
    index_.for_each(prefix, [&](const std::string&, const CacheRecord& record) {
      object.size = record.cached_bytes > 0 && record.cached_bytes == record.size ? record.size : object.size;
      return true;
    });
  }
  return object.size > 0 && find(object) ? std::optional(object) : std::nullopt;
}

void DiskCache::record_read(const Object& object, std::uint64_t missed_bytes) {
  eviction_policy_.record_read(eviction_unit_of(record_key(object)), missed_bytes);
}

bool DiskCache::write(const Object& object, std::uint64_t chunk, std::string_view bytes,
                      PrincipalId principal, DiskSpace::ReservationPtr& reservation,
                      PageCacheUse page_cache) {
  // An unreadable index might hide the object's pin, and an unwritable one has to stay small.
  if (!index_.database().is_healthy()) {
    return false;
  }
  const Result<> written = object.is_small() ? write_packed(object, bytes, principal, *reservation)
                                             : write_chunk(object, chunk, bytes, principal, *reservation);
  reservation->consume(bytes.size());
  if (page_cache == PageCacheUse::bypass) {
    drop_page_cache(object, chunk);
  }
  // A missing file is no disk fault: it was evicted meanwhile, or is replaced at the next write.
  if (!written && written.error().kind != ErrorKind::not_found) {
    log::warning("the cache disk takes no more ({}), so reads pass through", written.error().message);
    space_.on_disk_full();
  }
  return written.has_value();
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): a cache has one folder.
std::size_t DiskCache::disk_count() const {
  return 1;
}

std::size_t DiskCache::disk_of(const Object& /*object*/) {
  return 0;
}
// NOLINTEND(readability-convert-member-functions-to-static)

Result<> DiskCache::write_packed(const Object& object, std::string_view bytes, PrincipalId principal,
                                 const DiskSpace::Reservation& reservation) {
  CacheRecord record{.version = object.version,
                     .size = object.size,
                     .cached_bytes = object.size,
                     .principals = {principal},
                     .checksums = checksums_of(bytes)};
  const std::string key = record_key(object);
  OpenPack& pack = packs_[next_pack_++ % packs_.size()];
  const MutexLock pack_lock(pack.mutex);
  Result<std::uint64_t> position = append(pack, bytes);
  const RecordsLock lock(*this);
  // A pack is removed with its last object, which may have been evicted meanwhile.
  if (!files_.has(pack.file)) {
    position = append(pack, bytes);
  }
  record.position = FL_TRY(position);
  record.file = pack.file;
  const std::optional<CacheRecord> old = index_.find(key);
  record.pinned_until = std::max(reservation.pinned_until(), old ? old->pinned_until : WallTime());
  replacement_callbacks_.notify(key);
  replace_and_free(key, old, record);
  if (reservation.is_copy()) {
    set_copy_bit(key, 0, true);
  }
  return {};
}

Result<std::uint64_t> DiskCache::append(OpenPack& pack, std::string_view bytes) {
  if (pack.end + bytes.size() > pack_bytes_ || !files_.open(pack.file)) {
    pack.file = FL_TRY(files_.create());
    pack.end = 0;
  }
  FL_TRY(files_.write(pack.file, bytes, pack.end));
  return std::exchange(pack.end, pack.end + bytes.size());
}

Result<> DiskCache::write_chunk(const Object& object, std::uint64_t chunk, std::string_view bytes,
                                PrincipalId principal, const DiskSpace::Reservation& reservation) {
  const CacheIndex::NewChunk row{.number = chunk, .checksums = checksums_of(bytes)};
  const FileId file = FL_TRY(file_for(object));
  FL_TRY(files_.write(file, bytes, chunk * kChunkBytes));
  files_.start_writeback({.file = file, .offset = chunk * kChunkBytes, .length = bytes.size()});

  const MutexLock lock(mutex_);
  const std::optional<CacheRecord> old = find(object);
  if (!old || old->file != file) {
    return fail(ErrorKind::not_found, "its file was evicted");
  }
  CacheRecord record = *old;
  // If the chunk's row was lost, its bytes are counted already, so cap the sum at the object's size.
  record.cached_bytes =
      std::min(record.size, record.cached_bytes + (index_.find_chunk(file, chunk) ? 0 : bytes.size()));
  record.pinned_until = std::max(reservation.pinned_until(), record.pinned_until);
  record.add_principal(principal);
  // The first chunk that is written to a chunk group decides whether the group is a copy.
  if (reservation.is_copy() && chunks_in_group(file, chunk).empty()) {
    set_copy_bit(record_key(object), chunk, true);
  }
  index_.replace(record_key(object), old, record, {&row, 1});
  return {};
}

Result<FileId> DiskCache::file_for(const Object& object) {
  const std::string key = record_key(object);
  const RecordsLock lock(*this);
  const std::optional<CacheRecord> old = index_.find(key);
  if (old && old->describes(object) && files_.open(old->file)) {
    return old->file;
  }
  CacheRecord record{.version = object.version, .size = object.size, .file = FL_TRY(files_.create())};
  record.pinned_until = old ? old->pinned_until : WallTime();
  // A pin passes from the other versions to this one.
  const std::string versions = huge_record_prefix(object.origin, object.key);
  index_.for_each(versions, [&](const std::string& other_key, const CacheRecord& other) {
    if (other_key != key && other.is_pinned()) {
      CacheRecord unpinned = other;
      record.pinned_until = std::exchange(unpinned.pinned_until, {});
      index_.replace(other_key, other, unpinned);
    }
    return true;
  });
  replacement_callbacks_.notify(key);
  replace_and_free(key, old, record);
  return record.file;
}

DataFolder::SharedFd DiskCache::open_verified_file(const Object& object, PrincipalId principal) {
  const MutexLock lock(mutex_);
  const std::optional<CacheRecord> record = find(object);
  if (!record || !std::ranges::contains(record->principals, principal)) {
    return nullptr;
  }
  const std::string* stamp = verified_.find(bytes_of(record->file));
  const DataFolder::SharedFd file = files_.open(record->file).value_or(nullptr);
  if (stamp == nullptr || !file || *stamp != change_stamp_of(*file)) {
    return nullptr;
  }
  return mark_in_use(record->file, file);
}

DataFolder::SharedFd DiskCache::retain_file(const Object& object) {
  const MutexLock lock(mutex_);
  const std::optional<CacheRecord> record = find(object);
  const DataFolder::SharedFd file = record ? files_.open(record->file).value_or(nullptr) : nullptr;
  return file ? mark_in_use(record->file, file) : nullptr;
}

DataFolder::SharedFd DiskCache::mark_in_use(FileId id, const DataFolder::SharedFd& file) {
  // The result has a reference count of its own, so that DataFolder's cache of open files doesn't count as a
  // use.
  DataFolder::SharedFd reference = files_in_use_[id].lock();
  if (!reference) {
    reference = DataFolder::SharedFd(std::make_shared<DataFolder::SharedFd>(file), file.get());
    files_in_use_[id] = reference;
  }
  return reference;
}

void DiskCache::drop_page_cache(const Object& object, std::uint64_t chunk) {
  if (const std::optional<CacheRecord> record = find(object); record && !record->is_packed()) {
    files_.drop_page_cache({.file = record->file, .offset = chunk * kChunkBytes, .length = kChunkBytes});
  }
}

std::vector<DiskCache::UnitUsage> DiskCache::largest_units(std::size_t count) {
  std::multimap<std::uint64_t, std::string, std::greater<>> units;
  eviction_policy_.for_each([&](const std::string& unit, std::uint64_t bytes) {
    units.emplace(bytes, unit);
    if (units.size() > count) {
      units.erase(std::prev(units.end()));
    }
  });
  std::vector<UnitUsage> usages;
  usages.reserve(units.size());
  for (const auto& [bytes, unit] : units) {
    usages.push_back({.name = display_name_of_unit(unit), .bytes = bytes});
  }
  return usages;
}

DiskCache::Totals DiskCache::totals() {
  const MutexLock lock(mutex_);
  return {.capacity = space_.capacity(), .used = space_.used(), .pinned = index_.pinned_bytes()};
}

}  // namespace feedline
