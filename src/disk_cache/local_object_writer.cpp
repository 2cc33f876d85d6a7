#include "disk_cache/local_object_writer.h"

#include "disk_cache/disk_set.h"

namespace feedline {

Result<> LocalObjectWriter::append(std::string_view bytes) {
  while (!bytes.empty()) {
    FL_TRY(chunk_.size() == kChunkBytes ? write_chunk() : Result<>());
    const std::string_view part = bytes.substr(0, kChunkBytes - chunk_.size());
    chunk_ += part;
    bytes.remove_prefix(part.size());
  }
  return {};
}

Result<Object> LocalObjectWriter::finish(WallTime pinned_until) {
  object_.size = size();
  const KeyedObject keyed(object_);
  if (object_.is_small()) {
    const DiskSpace::ReservationPtr reservation = FL_TRY(reserve(pinned_until));
    FL_TRY(disk_cache_.store(keyed, 0, chunk_, DiskCache::kLocalPrincipal, *reservation, PageCacheUse::keep));
    return object_;
  }
  FL_TRY(write_chunk());
  FL_TRY(
      DiskCache::supersede(keyed, disk_cache_.disks_->shards_for(object_), *shard_, [&](WallTime other_pin) {
        import_.pinned_until = std::max(pinned_until, other_pin);
        // NOLINTNEXTLINE(bugprone-unchecked-optional-access): write_chunk has created it.
        shard_->install(keyed, *std::move(file_), DiskCache::kLocalPrincipal, import_);
        return Result<>();
      }));
  return object_;
}

Result<DiskSpace::ReservationPtr> LocalObjectWriter::reserve(WallTime pinned_until) {
  DiskSpace::ReservationPtr reservation = disk_cache_.reserve(
      DiskSpace::cost_of(chunk_.size()), {.may_evict_active = true, .pinned_until = pinned_until});
  if (!reservation) {
    return fail(ErrorKind::no_space, "the cache is full");
  }
  return reservation;
}

Result<> LocalObjectWriter::write_chunk() {
  const DiskSpace::ReservationPtr reservation = FL_TRY(reserve({}));
  if (shard_ == nullptr) {
    shard_ = disk_cache_.disks_->shards_for(object_).front();
  }
  if (Result<> written = write_to_file(); !written) {
    disk_cache_.disks_->on_write_error(shard_->id().disk, written.error());
    return written;
  }
  import_.chunks.push_back({.number = import_.chunks.size(), .checksums = checksums_of(chunk_)});
  chunk_.clear();
  return {};
}

Result<> LocalObjectWriter::write_to_file() {
  CacheShard::LooseFile& file = file_ ? *file_ : file_.emplace(FL_TRY(shard_->create_file()));
  return file.write(chunk_, import_.chunks.size() * kChunkBytes);
}

}  // namespace feedline
