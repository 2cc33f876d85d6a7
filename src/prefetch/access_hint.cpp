#include "prefetch/access_hint.h"

#include "crypto/hash.h"

namespace feedline {

AccessHint::AccessHint(std::string origin, const std::string& root, std::span<const std::string> paths,
                       const Clock& clock)
    : clock_(clock), origin_(std::move(origin)), was_read_(paths.size()) {
  for (const std::string& path : paths) {
    positions_.emplace_back(hash64(root + path), positions_.size());
  }
  std::ranges::sort(positions_);
}

bool AccessHint::record_read(const Object& object, bool is_start) {
  const auto positions =
      std::ranges::equal_range(positions_, hash64(object.key), {}, &decltype(positions_)::value_type::first);
  if (positions.empty() || object.origin != origin_) {
    return false;
  }
  const MutexLock lock(mutex_);
  last_read_ = clock_.now();
  const auto unread = std::ranges::find_if(
      positions, [&](const auto& position) FL_REQUIRES(mutex_) { return !was_read_[position.second]; });
  if (is_start && unread != positions.end()) {
    was_read_[unread->second] = true;
    recent_positions_.at(reads_++ % kRecentReads) = unread->second;
    reader_position_ = std::max(reader_position_, std::ranges::min(recent_positions_));
    if (is_passed_locked(awaited_position_)) {
      reader_moved_.notify_one();
    }
  }
  return true;
}

bool AccessHint::is_passed(std::size_t position) {
  const MutexLock lock(mutex_);
  return is_passed_locked(position);
}

bool AccessHint::wait_until_passed(std::size_t position, Duration idle_timeout, const Cancel& cancel) {
  MutexLock lock(mutex_);
  awaited_position_ = position;
  const auto is_over = [&] FL_REQUIRES(mutex_) {
    return is_passed_locked(position) || clock_.now() - last_read_ > idle_timeout;
  };
  return wait_for(reader_moved_, lock, cancel, is_over) && is_passed_locked(position);
}

void AccessHints::add(const std::shared_ptr<AccessHint>& hint) {
  const MutexLock lock(mutex_);
  hints_.push_back(hint);
  has_any_ = true;
}

bool AccessHints::record_read(const Object& object, bool is_start) {
  if (!has_any_) {
    return false;
  }
  bool is_hinted = false;
  const MutexLock lock(mutex_);
  std::erase_if(hints_, [&](const std::weak_ptr<AccessHint>& weak_hint) {
    const std::shared_ptr<AccessHint> hint = weak_hint.lock();
    is_hinted = (hint && hint->record_read(object, is_start)) || is_hinted;
    return !hint;
  });
  has_any_ = !hints_.empty();
  return is_hinted;
}

std::size_t AccessHints::count() {
  const MutexLock lock(mutex_);
  return std::ranges::count_if(hints_, [](const auto& weak_hint) { return !weak_hint.expired(); });
}

}  // namespace feedline
