#include "cluster/locks/file_lock.h"

#include <utility>

namespace feedline::cluster {

void apply_lock_change(std::vector<FileLock>& locks, const FileLock& change) {
  for (const FileLock& old : std::exchange(locks, {})) {
    if (!old.has_same_owner(change) || old.last < change.first || change.last < old.first) {
      locks.push_back(old);
      continue;
    }
    if (old.first < change.first) {
      locks.emplace_back(old).last = change.first - 1;
    }
    if (change.last < old.last) {
      locks.emplace_back(old).first = change.last + 1;
    }
  }
  if (change.mode != FileLock::Mode::none) {
    locks.push_back(change);
  }
}

}  // namespace feedline::cluster
