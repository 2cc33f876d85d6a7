#include "disk_cache/mapped_object.h"

#include <sys/mman.h>

#include "base/packing.h"

namespace feedline {

Result<std::shared_ptr<const MappedObject>> MappedObject::open(DiskCache& disk_cache, const Object& object) {
  std::shared_ptr<MappedObject> mapped(new MappedObject());
  const auto missing = [] { return fail(ErrorKind::not_found, "it is not in the cache"); };
  if (object.is_small()) {
    mapped->copy_.resize(object.size);
    mapped->bytes_ = mapped->copy_;
    if (disk_cache.read(object, DiskCache::kLocalPrincipal, 0, mapped->copy_) != DiskCache::ReadResult::hit) {
      return missing();
    }
    return mapped;
  }
  DataFolder::SharedFd file = disk_cache.retain_file(object);
  mapped->stamp_ = file ? change_stamp_of(*file) : "";
  if (!mapped->stamp_.starts_with(bytes_of(object.size))) {
    return missing();
  }
  for (std::uint64_t chunk = 0; chunk < object.chunks(); ++chunk) {
    const std::optional<DiskCache::ChunkLocation> location = disk_cache.locate(object, chunk);
    if (!location) {
      return missing();
    }
    mapped->checksums_.append_range(location->checksums);
  }
  void* start = ::mmap(nullptr, object.size, PROT_READ, MAP_SHARED, file->get(), 0);
  if (start == MAP_FAILED) {
    return fail_errno("cannot map a file of the cache");
  }
  mapped->bytes_ = {static_cast<const char*>(start), object.size};
  mapped->file_ = std::move(file);
  return mapped;
}

MappedObject::~MappedObject() {
  if (file_) {
    ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }
}

bool MappedObject::is_intact(std::uint64_t offset, std::uint64_t length) const {
  // Touching pages past the end of a truncated file raises SIGBUS, so check that the file is unchanged first.
  return offset <= bytes_.size() && length <= bytes_.size() - offset &&
         (!file_ || (!has_changed() && blocks_match(bytes_, checksums_, offset, length)));
}

bool MappedObject::has_changed() const {
  return file_ && change_stamp_of(*file_) != stamp_;
}

}  // namespace feedline
