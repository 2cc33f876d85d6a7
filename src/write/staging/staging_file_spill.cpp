// The part of StagingFile that knows which bytes are local, and which have been spilled.

#include <fcntl.h>

#include <ranges>

#include "base/fiber.h"
#include "write/staging/staging_file.h"

namespace feedline::writing {

std::vector<StagedRun> StagingFile::locate(std::uint64_t start, std::uint64_t end) const {
  std::vector<StagedRun> runs;
  const MutexLock lock(mutex_);
  auto local = ranges_.upper_bound(start);
  while (start < end) {
    StagedRun run{.position = start};
    std::uint64_t stop = start;
    for (; local != ranges_.end() && local->second.position <= stop && stop < end; ++local) {
      stop = local->first;
      run.is_local = true;
    }
    if (!run.is_local) {
      stop = local == ranges_.end() ? end : local->second.position;
      if (const auto spilled = spilled_.upper_bound(start); spilled != spilled_.end()) {
        run.spilled = spilled->second.position <= start ? std::optional(spilled->second) : std::nullopt;
        stop = std::min(stop, run.spilled ? spilled->first : spilled->second.position);
      }
    }
    run.length = std::min(stop, end) - start;
    start += run.length;
    runs.push_back(std::move(run));
  }
  return runs;
}

std::optional<std::uint64_t> StagingFile::next_local(std::uint64_t position) const {
  const MutexLock lock(mutex_);
  const auto range = ranges_.upper_bound(position);
  return range == ranges_.end() ? std::nullopt : std::optional(std::max(position, range->second.position));
}

bool StagingFile::begin_spill(std::uint64_t start, std::uint64_t end) {
  const MutexLock lock(mutex_);
  return spills_.try_emplace(start, Spill{.end = end}).second;
}

bool StagingFile::end_spill(std::uint64_t start) {
  const MutexLock lock(mutex_);
  return !spills_.extract(start).mapped().is_outdated;
}

void StagingFile::add_spilled(const SpilledRange& range) {
  const MutexLock lock(mutex_);
  for (auto it = spilled_.upper_bound(range.position);
       it != spilled_.end() && it->second.position < range.end();) {
    it = spilled_.erase(it);
  }
  spilled_[range.end()] = range;
}

void StagingFile::drop_ranges(std::uint64_t start, std::uint64_t end) {
  const MutexLock lock(mutex_);
  erase_ranges(start, end);
}

Result<> StagingFile::free_spilled(std::uint64_t start, std::uint64_t end) {
  const SharedFd file = FL_TRY(open());
  const std::scoped_lock writing(write_mutex_);
  for (const StagedRun& run : locate(start, end)) {
    const BlockingCall blocking;
    if (!run.is_local && ::fallocate(file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                     static_cast<off_t>(run.position), static_cast<off_t>(run.length)) != 0) {
      return fail_errno("cannot free a part of {}", path());
    }
  }
  update_disk_usage(*file);
  return {};
}

std::vector<SpilledRange> StagingFile::spilled_ranges() const {
  const MutexLock lock(mutex_);
  return spilled_ | std::views::values | std::ranges::to<std::vector>();
}

bool StagingFile::has_spilled() const {
  const MutexLock lock(mutex_);
  return !spilled_.empty();
}

}  // namespace feedline::writing
