#include "disk_cache/local_object_writer.h"

namespace feedline {

LocalObjectWriter::~LocalObjectWriter() {
  if (file_ != 0) {
    const DiskCache::RecordsLock lock(disk_cache_);
    disk_cache_.unfinished_files_.erase(file_);
    disk_cache_.remove_file(file_);
  }
}

Result<> LocalObjectWriter::append(std::string_view bytes) {
  while (!bytes.empty()) {
    FL_TRY(chunk_.size() == kChunkBytes ? write_chunk() : Result<>());
    const std::string_view part = bytes.substr(0, kChunkBytes - chunk_.size());
    chunk_ += part;
    bytes.remove_prefix(part.size());
  }
  return {};
}

Result<Object> LocalObjectWriter::finish(const std::string& origin, const std::string& key,
                                         WallTime pinned_until) {
  Object object{.origin = origin, .key = key, .size = size()};
  if (object.is_small()) {
    const DiskSpace::ReservationPtr reservation = FL_TRY(reserve(pinned_until));
    FL_TRY(disk_cache_.write_packed(object, chunk_, DiskCache::kLocalPrincipal, *reservation));
    return object;
  }
  FL_TRY(write_chunk());
  const DiskCache::RecordsLock lock(disk_cache_);
  disk_cache_.unfinished_files_.erase(file_);
  disk_cache_.install(object,
                      {.file = std::exchange(file_, 0),
                       .pinned_until = pinned_until,
                       .principals = {DiskCache::kLocalPrincipal}},
                      chunks_);
  return object;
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
  if (file_ == 0) {
    const DiskCache::RecordsLock lock(disk_cache_);
    file_ = FL_TRY(disk_cache_.files_.create());
    disk_cache_.unfinished_files_.insert(file_);
  }
  FL_TRY(disk_cache_.files_.write(file_, chunk_, chunks_.size() * kChunkBytes));
  chunks_.push_back({.number = chunks_.size(), .checksums = checksums_of(chunk_)});
  chunk_.clear();
  return {};
}

}  // namespace feedline
