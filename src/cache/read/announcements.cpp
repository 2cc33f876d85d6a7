#include "cache/read/announcements.h"

#include "base/hash.h"

namespace feedline {

Announcement::Announcement(std::string origin, const std::string& root, std::span<const std::string> paths)
    : origin_(std::move(origin)), read_(paths.size()) {
  for (const std::string& path : paths) {
    places_.emplace_back(hash64(root + path), places_.size());
  }
  std::ranges::sort(places_);
}

bool Announcement::note_read(const Object& object, bool is_start) {
  const auto places =
      std::ranges::equal_range(places_, hash64(object.key), {}, &decltype(places_)::value_type::first);
  if (places.empty() || object.origin != origin_) {
    return false;
  }
  const MutexLock lock(mutex_);
  last_read_ = SteadyClock::now();
  const auto unread = std::ranges::find_if(places, [&](const auto& place) { return !read_[place.second]; });
  if (is_start && unread != places.end()) {
    read_[unread->second] = true;
    recent_.at(reads_++ % kRecentReads) = unread->second;
    position_ = std::max(position_, std::ranges::min(recent_));
    if (read_[awaited_] || awaited_ < position_) {
      moved_.notify_one();
    }
  }
  return true;
}

bool Announcement::is_behind(std::size_t place) {
  const MutexLock lock(mutex_);
  return read_[place] || place < position_;
}

bool Announcement::wait_until_behind(std::size_t place, Duration limit, const Cancel& cancel) {
  MutexLock lock(mutex_);
  awaited_ = place;
  const auto is_past = [&] { return read_[place] || place < position_; };
  return wait_for(moved_, lock, cancel,
                  [&] { return is_past() || SteadyClock::now() - last_read_ > limit; }) &&
         is_past();
}

void Announcements::add(const std::shared_ptr<Announcement>& announcement) {
  const MutexLock lock(mutex_);
  all_.push_back(announcement);
  has_any_ = true;
}

bool Announcements::note_read(const Object& object, bool is_start) {
  if (!has_any_) {
    return false;
  }
  bool is_announced = false;
  const MutexLock lock(mutex_);
  std::erase_if(all_, [&](const std::weak_ptr<Announcement>& held) {
    const std::shared_ptr<Announcement> announcement = held.lock();
    is_announced = (announcement && announcement->note_read(object, is_start)) || is_announced;
    return !announcement;
  });
  has_any_ = !all_.empty();
  return is_announced;
}

std::size_t Announcements::count() {
  const MutexLock lock(mutex_);
  return std::ranges::count_if(all_, [](const auto& held) { return !held.expired(); });
}

}  // namespace feedline
