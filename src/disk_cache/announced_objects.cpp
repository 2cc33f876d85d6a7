#include "disk_cache/announced_objects.h"

#include "crypto/hash.h"

namespace feedline {

class AnnouncedObjects::Announcement {
 public:
  Announcement(AnnouncedObjects& owner, std::uint64_t hash) : owner_(owner), hash_(hash) {
    const MutexLock lock(owner_.mutex_);
    ++owner_.counts_[hash_];
  }
  Announcement(Announcement&&) = delete;
  ~Announcement() {
    const MutexLock lock(owner_.mutex_);
    if (--owner_.counts_[hash_] == 0) {
      owner_.counts_.erase(hash_);
    }
  }

 private:
  AnnouncedObjects& owner_;
  const std::uint64_t hash_;
};

AnnouncedObjects::AnnouncementPtr AnnouncedObjects::announce(std::string_view key) {
  return std::make_shared<const Announcement>(*this, hash64(key));
}

bool AnnouncedObjects::contains(std::string_view key) const {
  const MutexLock lock(mutex_);
  return counts_.contains(hash64(key));
}

}  // namespace feedline
