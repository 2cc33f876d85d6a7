// The part of CacheShard that takes over whole files, so that written or renamed objects are not copied.

#include "disk_cache/cache_shard.h"

namespace feedline {

CacheShard::LooseFile::LooseFile(CacheShard& shard, FileId id, std::uint64_t disk_bytes)
    : shard_(shard), id_(id), disk_bytes_(disk_bytes) {
  const MutexLock lock(shard.loose_mutex_);
  shard.loose_files_.insert(id);
  shard.loose_bytes_ += disk_bytes;
}

CacheShard::LooseFile::~LooseFile() {
  if (id_ != 0) {
    shard_.files_.remove(id_);
    shard_.forget_loose_file(id_, disk_bytes_);
  }
}

Result<> CacheShard::LooseFile::write(std::string_view bytes, std::uint64_t offset) {
  FL_TRY(shard_.files_.write(id_, bytes, offset));
  disk_bytes_ += in_whole_disk_blocks(bytes.size());
  shard_.loose_bytes_ += in_whole_disk_blocks(bytes.size());
  return {};
}

void CacheShard::on_installed(LooseFile& file) {
  forget_loose_file(std::exchange(file.id_, 0), file.disk_bytes_);
}

void CacheShard::forget_loose_file(FileId id, std::uint64_t disk_bytes) {
  const MutexLock lock(loose_mutex_);
  loose_files_.erase(id);
  loose_bytes_ -= disk_bytes;
}

bool CacheShard::is_loose(FileId id) {
  const MutexLock lock(loose_mutex_);
  return loose_files_.contains(id);
}

Result<CacheShard::LooseFile> CacheShard::create_file() {
  LooseFile file(*this, files_.new_id(), 0);
  FL_TRY(files_.create(file.id_));
  return file;
}

Result<CacheShard::LooseFile> CacheShard::link_file(const std::string& path, std::uint64_t size) {
  LooseFile file(*this, files_.new_id(), 0);
  FL_TRY(files_.link(file.id_, path, size));
  return file;
}

void CacheShard::install(const KeyedObject& keyed, LooseFile file, PrincipalId principal,
                         const Import& import) {
  CacheRecord record{.version = keyed.object.version,
                     .size = keyed.object.size,
                     .file = file.id_,
                     .pinned_until = import.pinned_until,
                     .principals = {principal}};
  for (const CacheIndex::NewChunk& chunk : import.chunks) {
    record.cached_bytes += keyed.object.bytes_in(chunk.number);
  }
  if (file.disk_bytes_ > 0) {  // It has grown write by write.
    files_.set_size(file.id_, record.size);
  }
  const std::uint64_t disk_bytes = files_.measure(file.id_).value_or(record.cached_bytes);
  Garbage garbage(*this);
  const MutexLock lock(mutex_);
  record.pinned_until = std::max(record.pinned_until, unpin_other_versions(keyed));
  files_in_use_[file.id_] = import.use;
  replace_version(keyed.key, std::move(record), {.chunks = import.chunks, .disk_bytes = disk_bytes}, garbage);
  on_installed(file);
}

std::optional<std::pair<CacheShard::LooseFile, CacheShard::Import>> CacheShard::detach(
    const KeyedObject& from, const Object& to, const std::function<bool(std::uint64_t)>& is_same) {
  const std::optional<CacheRecord> seen = find(from);
  if (!seen || seen->is_packed() || !files_.open(seen->file)) {
    return std::nullopt;
  }
  // No chunk is dropped while the file's write mutex is held.
  const MutexLock write_lock(files_.write_mutex(seen->file));
  Import import;
  bool content_differs = from.object.size != to.size;
  for (std::uint64_t chunk = 0; chunk < std::min(from.object.chunks(), to.chunks()); ++chunk) {
    if (from.object.bytes_in(chunk) != to.bytes_in(chunk) || !is_same(chunk)) {
      content_differs = true;
    } else if (std::optional<Checksums> checksums = index_.find_chunk(seen->file, chunk)) {
      import.chunks.push_back({.number = chunk, .checksums = *std::move(checksums)});
    }
  }
  const MutexLock lock(mutex_);
  const std::optional<CacheRecord> old = find(from);
  // A file that is in use must go on holding the old content.
  if (!old || old->file != seen->file || import.chunks.empty() || (content_differs && is_in_use(old->file))) {
    return std::nullopt;
  }
  import.pinned_until = old->pinned_until;
  import.use = files_in_use_[old->file];
  shared_.replacement_callbacks.notify(from.key);
  index_.replace(from.key, old, std::nullopt);
  // Its bytes count again when it is installed. Counting them twice would evict as many others.
  return std::pair(LooseFile(*this, old->file, 0), std::move(import));
}

}  // namespace feedline
