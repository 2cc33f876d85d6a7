#pragma once

#include "disk_cache/disk_cache.h"

namespace feedline {

/// All of an object that this machine has made, in memory that the kernel fills from the store. Eviction
/// spares it meanwhile. Thread-safe.
class MappedObject {
 public:
  /// Fails as `not_found` unless the store has all of it.
  static Result<std::shared_ptr<const MappedObject>> open(DiskCache& disk_cache, const Object& object);
  MappedObject(MappedObject&&) = delete;
  ~MappedObject();

  /// No byte may be used before it is checked.
  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] bool is_intact(std::uint64_t offset, std::uint64_t length) const;

  /// Whether anything has written to the file since it was mapped.
  [[nodiscard]] bool has_changed() const;

 private:
  MappedObject() = default;

  std::string_view bytes_;
  std::string copy_;  // Of a small object, which lies in a pack.
  DataFolder::SharedFd file_;
  std::string stamp_;
  Checksums checksums_;
};

}  // namespace feedline
