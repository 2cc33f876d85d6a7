#pragma once

#include <memory>
#include <string_view>
#include <unordered_map>

#include "base/mutex.h"

namespace feedline {

/// The objects that readers have said they are about to read, by their record keys. Thread-safe.
class AnnouncedObjects {
 public:
  /// The object counts as announced for as long as one of these lives.
  class Announcement;
  using AnnouncementPtr = std::shared_ptr<const Announcement>;

  [[nodiscard]] AnnouncementPtr announce(std::string_view key);
  [[nodiscard]] bool contains(std::string_view key) const;

 private:
  mutable Mutex mutex_;
  std::unordered_map<std::uint64_t, std::size_t> counts_ FL_GUARDED_BY(mutex_);  // By the hash of a key.
};

}  // namespace feedline
