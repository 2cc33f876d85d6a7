#pragma once

#include "disk_cache/disk_cache.h"

namespace feedline {

/// A memory mapping of a whole object that LocalObjectWriter wrote. The object is not evicted while it is
/// mapped. Thread-safe.
class MappedObject {
 public:
  /// Fails as `not_found` unless the whole object is cached.
  static Result<std::shared_ptr<const MappedObject>> open(DiskCache& disk_cache, const Object& object);
  MappedObject(MappedObject&&) = delete;
  ~MappedObject();

  /// Check a range with `is_intact` before using it.
  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] bool is_intact(std::uint64_t offset, std::uint64_t length) const;

  /// Whether anything has written to the file since it was mapped.
  [[nodiscard]] bool has_changed() const;

 private:
  MappedObject() = default;

  std::string_view bytes_;
  std::string copy_;  // A small object lies in a pack, so it is copied and not mapped.
  DataFolder::SharedFd file_;
  std::string stamp_;
  Checksums checksums_;
};

}  // namespace feedline
