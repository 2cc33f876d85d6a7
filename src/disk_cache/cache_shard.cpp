// A shard's reads and writes. The rest of CacheShard is in the files beside this one.
#include "disk_cache/cache_shard.h"

namespace feedline {
namespace {

constexpr std::uint32_t kIndexFormat = 2;
constexpr std::uint32_t kOldestIndexFormat = 1;

/// A pack's file is removed only with its last object, so a small cache has small packs.
constexpr std::uint64_t kPacksPerDisk = 64;
constexpr std::uint64_t kMaxPackBytes = 64 * kMiB;

/// The kernel lets one thread at a time write to a file, so at least this many packs of a disk fill at once.
constexpr std::size_t kMinOpenPacksPerDisk = 4;

/// The write-ahead logs of a disk's indexes take 1/256 of its capacity, up to a limit for each. A start reads
/// them.
constexpr std::uint64_t kIndexLogShare = 256;
constexpr std::uint64_t kMaxIndexLogBytes = 8 * kMiB;

/// A disk whose indexes are no larger than this together is checked whole at a start.
constexpr std::uint64_t kMaxSmallIndexBytesPerDisk = 4 * kMiB;

/// A file that is written in one or two requests gains nothing from having its size set first.
constexpr std::uint64_t kMinPresizedBytes = kChunksPerGroup * kChunkBytes;

/// The first shard has the names that the one index had before there were shards.
std::string suffix_of_shard(std::size_t number) {
  return number == 0 ? "" : format_text("-{}", number);
}

}  // namespace

std::string CacheShard::index_path(const std::string& folder, std::size_t number) {
  return format_text("{}/index{}.db", folder, suffix_of_shard(number));
}

Result<std::unique_ptr<CacheShard>> CacheShard::open(const Shared& shared, Options options) {
  auto database = FL_TRY(
      Database::open({.path = index_path(options.folder, options.id.number),
                      .format = kIndexFormat,
                      .log_limit = std::min(options.disk_capacity / kIndexLogShare / options.shards_on_disk,
                                            kMaxIndexLogBytes),
                      .disk = &shared.disk_io,
                      .oldest_format = kOldestIndexFormat,
                      .max_checked_bytes = kMaxSmallIndexBytesPerDisk / options.shards_on_disk}));
  return std::unique_ptr<CacheShard>(new CacheShard(shared, std::move(options), std::move(database)));
}

CacheShard::CacheShard(const Shared& shared, Options options, std::unique_ptr<Database> database)
    : shared_(shared),
      options_(std::move(options)),
      pack_bytes_(std::clamp(options_.disk_capacity / kPacksPerDisk, kChunkBytes, kMaxPackBytes)),
      max_small_index_bytes_(kMaxSmallIndexBytesPerDisk / options_.shards_on_disk),
      index_(std::move(database), shared.eviction_policy, options_.id),
      files_({.path = options_.folder + "/data" + suffix_of_shard(options_.id.number),
              .capacity = options_.disk_capacity / options_.shards_on_disk,
              .max_open_files = options_.max_open_files,
              .disk = &shared.disk_io}),
      packs_(divide_up(kMinOpenPacksPerDisk, options_.shards_on_disk)) {
  index_.load_units();
}

std::optional<CacheRecord> CacheShard::find(const KeyedObject& keyed) {
  std::optional<CacheRecord> record = index_.find(keyed.key);
  return record && record->describes(keyed.object) ? std::move(record) : std::nullopt;
}

CacheReadResult CacheShard::read(const KeyedObject& keyed, const CacheRecord& record, PrincipalId principal,
                                 std::uint64_t offset, std::span<char> out) {
  const std::uint64_t chunk = offset / kChunkBytes;
  const std::optional<Checksums> chunk_checksums =
      record.is_packed() ? std::nullopt : index_.find_chunk(record.file, chunk);
  if (!record.is_packed() && !chunk_checksums) {
    return CacheReadResult::miss;
  }
  if (!std::ranges::contains(record.principals, principal)) {
    return CacheReadResult::unauthorized;
  }
  const Result<> intact =
      read_chunk(record, chunk_checksums ? *chunk_checksums : record.checksums, offset, out);
  if (!intact) {
    discard_damaged(keyed, record, chunk, intact.error());
    return CacheReadResult::miss;
  }
  return CacheReadResult::hit;
}

Result<> CacheShard::read_chunk(const CacheRecord& record, const Checksums& checksums, std::uint64_t offset,
                                std::span<char> out) {
  const DataFolder::SharedFd file = FL_TRY(files_.open(record.file));
  const std::uint64_t start = offset - (offset % kChunkBytes);
  return read_checked({.file = *file,
                       .position = record.position + start,
                       .size = std::min(kChunkBytes, record.size - start),
                       .checksums = checksums},
                      offset - start, out);
}

bool CacheShard::contains(const CacheRecord& record, std::uint64_t chunk) {
  return record.is_packed() || index_.find_chunk(record.file, chunk);
}

std::optional<CachedChunkLocation> CacheShard::locate(CacheRecord record, std::uint64_t chunk) {
  std::optional<Checksums> checksums =
      record.is_packed() ? std::move(record.checksums) : index_.find_chunk(record.file, chunk);
  DataFolder::SharedFd file = files_.open(record.file).value_or(nullptr);
  if (!checksums || !file) {
    return std::nullopt;
  }
  return CachedChunkLocation{.file = std::move(file),
                             .position = record.position + (chunk * kChunkBytes),
                             .checksums = *std::move(checksums),
                             .principals = std::move(record.principals)};
}

void CacheShard::drop_page_cache(const CacheRecord& record, std::uint64_t chunk) {
  if (!record.is_packed()) {
    files_.drop_page_cache({.file = record.file, .offset = chunk * kChunkBytes, .length = kChunkBytes});
  }
}

std::uint64_t CacheShard::find_complete_size(const Object& object) {
  std::uint64_t size = 0;
  for (const std::string& prefix :
       {plain_record_key(object.origin, object.key), huge_record_prefix(object.origin, object.key)}) {
    index_.for_each(prefix, [&](const std::string&, const CacheRecord& record) {
      size = record.cached_bytes > 0 && record.cached_bytes == record.size ? record.size : size;
      return true;
    });
  }
  return size;
}

void CacheShard::update(const KeyedObject& keyed, const std::function<bool(CacheRecord&)>& change) {
  const MutexLock lock(mutex_);
  if (const std::optional<CacheRecord> old = find(keyed)) {
    if (CacheRecord record = *old; change(record)) {
      index_.replace(keyed.key, old, record);
    }
  }
}

Result<> CacheShard::write(const KeyedObject& keyed, std::uint64_t chunk, std::string_view bytes,
                           const WriteOptions& options) {
  // An unreadable index might hide the object's pin, and an unwritable one has to stay small.
  if (!index_.database().is_healthy()) {
    options_.on_fault();
    return fail(ErrorKind::stale, "the cache's index is damaged, or can't be written");
  }
  return keyed.object.is_small() ? write_packed(keyed, bytes, options)
                                 : write_chunk(keyed, chunk, bytes, options);
}

Result<> CacheShard::write_packed(const KeyedObject& keyed, std::string_view bytes,
                                  const WriteOptions& options) {
  CacheRecord record{.version = keyed.object.version,
                     .size = keyed.object.size,
                     .cached_bytes = keyed.object.size,
                     .pinned_until = options.pinned_until,
                     .principals = {options.principal},
                     .checksums = checksums_of(bytes)};
  Garbage garbage(*this);
  OpenPack& pack = packs_[next_pack_++ % packs_.size()];
  const MutexLock pack_lock(pack.mutex);
  for (;;) {
    std::optional<LooseFile> new_pack = FL_TRY(append(pack, bytes));
    const MutexLock lock(mutex_);
    // A pack is removed with its last object, which may have been evicted meanwhile.
    if (!new_pack && !index_.find_file(pack.file)) {
      pack.file = 0;
      continue;
    }
    record.file = pack.file;
    record.position = pack.end - bytes.size();
    const std::uint64_t growth = in_whole_disk_blocks(pack.end) - in_whole_disk_blocks(record.position);
    replace_version(keyed.key, std::move(record), {.chunks = {}, .disk_bytes = growth}, garbage);
    if (new_pack) {
      on_installed(*new_pack);
    }
    if (options.is_copy) {
      set_copy_bit(keyed.key, 0, true);
    }
    return {};
  }
}

/// Returns the pack's file if it has just been created.
Result<std::optional<CacheShard::LooseFile>> CacheShard::append(OpenPack& pack, std::string_view bytes) {
  if (pack.file != 0 && pack.end + bytes.size() > pack_bytes_) {
    files_.set_size(pack.file, pack.end);
  } else if (pack.file != 0) {
    if (const Result<> written = files_.write(pack.file, bytes, pack.end);
        !failed_as(written, ErrorKind::not_found)) {
      FL_TRY(written);
      pack.end += bytes.size();
      return std::nullopt;
    }
  }
  pack.file = 0;
  LooseFile file = FL_TRY(create_file());
  FL_TRY(file.write(bytes, 0));
  pack.file = file.id_;
  pack.end = bytes.size();
  return std::optional(std::move(file));
}

Result<> CacheShard::write_chunk(const KeyedObject& keyed, std::uint64_t chunk, std::string_view bytes,
                                 const WriteOptions& options) {
  const CacheIndex::NewChunk row{.number = chunk, .checksums = checksums_of(bytes)};
  const FileId file = FL_TRY(file_for(keyed));
  const Result<> written = files_.write_through(file, bytes, chunk * kChunkBytes, options.page_cache);
  if (!written && written.error().kind != ErrorKind::not_found) {
    return written;
  }

  const MutexLock lock(mutex_);
  const std::optional<CacheRecord> old = find(keyed);
  if (!written || !old || old->file != file) {
    return fail(ErrorKind::stale, "its file was evicted");
  }
  CacheRecord record = *old;
  const std::uint64_t added = old->cached_bytes > 0 && index_.find_chunk(file, chunk) ? 0 : bytes.size();
  // If the chunk's row was lost, its bytes are counted already, so cap the sum at the object's size.
  record.cached_bytes = std::min(record.size, record.cached_bytes + added);
  record.pinned_until = std::max(options.pinned_until, record.pinned_until);
  record.add_principal(options.principal);
  // The first chunk that is written to a chunk group decides whether the group is a copy.
  if (options.is_copy && chunks_in_group(file, chunk).empty()) {
    set_copy_bit(keyed.key, chunk, true);
  }
  index_.replace(keyed.key, old, record, {.chunks = {&row, 1}, .disk_bytes = in_whole_disk_blocks(added)});
  return {};
}

Result<FileId> CacheShard::file_for(const KeyedObject& keyed) {
  const FileId seen =
      find(keyed).transform([](const CacheRecord& record) { return record.file; }).value_or(0);
  if (seen != 0 && !failed_as(files_.open(seen), ErrorKind::not_found)) {
    return seen;
  }
  LooseFile file = FL_TRY(create_file());
  const FileId id = file.id_;
  if (keyed.object.size > kMinPresizedBytes) {
    files_.set_size(id, keyed.object.size);
  }
  Garbage garbage(*this);
  const MutexLock lock(mutex_);
  if (const std::optional<CacheRecord> other = find(keyed); other && other->file != seen) {
    return other->file;  // The writer of another chunk was first.
  }
  replace_version(keyed.key,
                  {.version = keyed.object.version,
                   .size = keyed.object.size,
                   .file = id,
                   .pinned_until = unpin_other_versions(keyed)},
                  {}, garbage);
  on_installed(file);
  return id;
}

WallTime CacheShard::unpin_other_versions(const KeyedObject& keyed) {
  WallTime pinned_until;
  const std::string versions = huge_record_prefix(keyed.object.origin, keyed.object.key);
  index_.for_each(versions, [&](const std::string& other_key, const CacheRecord& other) {
    if (other_key != keyed.key && other.is_pinned()) {
      CacheRecord unpinned = other;
      pinned_until = std::max(pinned_until, std::exchange(unpinned.pinned_until, {}));
      index_.replace(other_key, other, unpinned);
    }
    return true;
  });
  return pinned_until;
}

std::optional<WallTime> CacheShard::find_pin(const KeyedObject& keyed) {
  std::optional<WallTime> pin =
      index_.find(keyed.key).transform([](const CacheRecord& record) { return record.pinned_until; });
  if (!keyed.object.is_small()) {
    const std::string versions = huge_record_prefix(keyed.object.origin, keyed.object.key);
    index_.for_each(versions, [&](const std::string&, const CacheRecord& other) {
      pin = other.is_pinned() ? std::max(pin, std::optional(other.pinned_until)) : pin;
      return true;
    });
  }
  return pin;
}

void CacheShard::drop_replaced(const KeyedObject& keyed) {
  Garbage garbage(*this);
  const MutexLock lock(mutex_);
  if (!keyed.object.is_small()) {
    unpin_other_versions(keyed);
  }
  if (const std::optional<CacheRecord> old = index_.find(keyed.key)) {
    shared_.replacement_callbacks.notify(keyed.key);
    replace(keyed.key, old, std::nullopt, garbage);
  }
}

void CacheShard::replace_version(const std::string& key, CacheRecord record,
                                 const CacheIndex::Written& written, Garbage& garbage) {
  const std::optional<CacheRecord> old = index_.find(key);
  if (old) {
    record.pinned_until = std::max(record.pinned_until, old->pinned_until);
    shared_.replacement_callbacks.notify(key);
  }
  replace(key, old, std::move(record), garbage, written);
}

}  // namespace feedline
