// The part of DiskCache that takes over whole files, so that written or renamed objects are not copied.

#include "disk_cache/disk_cache.h"

namespace feedline {

Result<> DiskCache::adopt_file(const Object& object, const std::string& path,
                               std::span<const std::uint64_t> checksums, PrincipalId principal) {
  if (checksums.size() != divide_up(object.size, kBlockBytes)) {
    return fail(ErrorKind::failed, "{} checksums don't cover {} bytes", checksums.size(), object.size);
  }
  std::vector<CacheIndex::NewChunk> chunks;
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    const auto blocks = checksums.subspan(chunk * (kChunkBytes / kBlockBytes),
                                          divide_up(object.bytes_in(chunk), kBlockBytes));
    chunks.push_back({.number = chunk, .checksums = {blocks.begin(), blocks.end()}});
  }
  const RecordsLock lock(*this);
  install(object, {.file = FL_TRY(files_.link(path, object.size)), .principals = {principal}}, chunks);
  return {};
}

void DiskCache::rekey(const Object& from, const Object& to, PrincipalId principal,
                      const std::function<bool(std::uint64_t chunk)>& is_same) {
  const RecordsLock lock(*this);
  const std::optional<CacheRecord> old = find(from);
  if (!old || old->is_packed() || from.id() == to.id()) {
    return;
  }
  std::vector<CacheIndex::NewChunk> chunks;
  bool content_differs = from.size != to.size;
  for (std::uint64_t chunk = 0; chunk < std::min(from.chunks(), to.chunks()); ++chunk) {
    if (from.bytes_in(chunk) != to.bytes_in(chunk) || !is_same(chunk)) {
      content_differs = true;
    } else if (std::optional<Checksums> checksums = index_.find_chunk(old->file, chunk)) {
      chunks.push_back({.number = chunk, .checksums = *std::move(checksums)});
    }
  }
  // A file that is in use must go on holding the old content.
  const std::weak_ptr<const Fd> reference = files_in_use_[old->file];
  if (chunks.empty() || (content_differs && !reference.expired())) {
    return;
  }
  replacement_callbacks_.notify(record_key(from));
  if (const Result<FileId> file = files_.link(files_.path_of(old->file), to.size)) {
    files_in_use_[*file] = reference;
    replace_and_free(record_key(from), old, std::nullopt);
    install(to, {.file = *file, .pinned_until = old->pinned_until, .principals = {principal}}, chunks);
  }
}

void DiskCache::install(const Object& object, CacheRecord record,
                        std::span<const CacheIndex::NewChunk> chunks) {
  const std::string key = record_key(object);
  const std::optional<CacheRecord> old = index_.find(key);
  replacement_callbacks_.notify(key);
  replace_and_free(key, old, std::nullopt);

  record.version = object.version;
  record.size = object.size;
  record.pinned_until = std::max(record.pinned_until, old ? old->pinned_until : WallTime());
  for (const CacheIndex::NewChunk& chunk : chunks) {
    record.cached_bytes += object.bytes_in(chunk.number);
  }
  index_.replace(key, std::nullopt, record, chunks);
}

}  // namespace feedline
