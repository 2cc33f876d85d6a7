// The part of CacheShard that finds damage and recovers from it.
//
// A start trusts the index. Afterwards the data files are compared with it in the background, since a kill
// leaves files that the index doesn't have yet, and records of files that were already removed. Any such
// difference leads to a recount, which removes both.
#include <ranges>

#include "base/log.h"
#include "disk_cache/cache_shard.h"

namespace feedline {
namespace {

/// Checking this many takes a few milliseconds if their inodes are in memory.
constexpr std::size_t kFilesPerStep = 256;

}  // namespace

void CacheShard::discard_damaged(const KeyedObject& keyed, const CacheRecord& seen,
                                 std::optional<std::uint64_t> chunk, const Error& damage) {
  const Object& object = keyed.object;
  const DataFolder::SharedFd file = files_.open(seen.file).value_or(nullptr);
  const std::uint64_t file_size = file ? size_of(*file) : 0;
  Garbage garbage(*this);
  MutexLock lock(mutex_);
  const std::optional<CacheRecord> record = find(keyed);
  if (!record || record->file != seen.file || record->position != seen.position ||
      (chunk && !contains(*record, *chunk))) {
    return;  // It was evicted while it was being read.
  }
  // Drop just the chunk if possible. A truncated file has lost more than this chunk, and a file that the
  // kernel reads directly must not be trusted again.
  if (chunk && !record->is_packed() && !is_in_use(record->file) &&
      file_size >= (*chunk * kChunkBytes) + object.bytes_in(*chunk)) {
    index_.drop_chunks(keyed.key, *record, {&*chunk, 1});
  } else {
    replace(keyed.key, record, record->pin_only(), garbage);
  }
  lock.unlock();
  log::warning("the cached copy of {} is damaged ({}), so it is fetched again", printable(object.key),
               damage.message);
  options_.on_fault();
}

void CacheShard::load_units() {
  while (!index_.has_loaded_units()) {
    const MutexLock lock(mutex_);
    index_.load_units();
  }
}

bool CacheShard::maintain() {
  {
    const MutexLock lock(mutex_);
    std::erase_if(files_in_use_, [](const auto& reference) { return reference.second.expired(); });
  }
  if (!index_.database().is_healthy()) {
    return false;
  }
  if (needs_file_check_ || !unchecked_subfolders_.empty() || !unchecked_files_.empty()) {
    check_next_files();
  } else if (index_.needs_recount()) {
    recount();
  } else {
    return false;
  }
  return true;
}

void CacheShard::check_next_files() {
  if (needs_file_check_) {
    if (files_.move_flat_files(kFilesPerStep)) {
      // The files that a kill has left are in the subfolders that changed last, which are checked first.
      const std::vector<Subfolder> present = files_.subfolders();
      unchecked_subfolders_ = index_.find_subfolders();
      std::erase_if(unchecked_subfolders_,
                    [&](Subfolder known) { return std::ranges::contains(present, known); });
      unchecked_subfolders_.append_range(present | std::views::reverse);
      needs_file_check_ = false;
    }
    return;
  }
  for (std::size_t checked = 0; checked < kFilesPerStep; ++checked) {
    if (!unchecked_files_.empty()) {
      check_file(unchecked_files_.back());
      unchecked_files_.pop_back();
    } else if (!unchecked_subfolders_.empty()) {
      std::set<FileId> files(std::from_range, files_.files_in(unchecked_subfolders_.back()));
      files.insert_range(index_.find_files_in(unchecked_subfolders_.back()));
      unchecked_files_.assign(files.begin(), files.end());
      unchecked_subfolders_.pop_back();
    }
  }
}

void CacheShard::check_file(FileId file) {
  // The write mutex keeps the file's space from changing, and a loose file is being created or removed.
  const MutexLock write_lock(files_.write_mutex(file));
  if (is_loose(file)) {
    return;
  }
  const std::uint64_t losses = index_.database().losses();
  const std::optional<FileUsage> usage = index_.find_file(file);
  const Result<std::uint64_t> measured = files_.measure(file);
  if (usage && usage->records > 0 && measured == usage->disk_bytes) {
    return;
  }
  const MutexLock lock(mutex_);
  if (is_loose(file) || index_.find_file(file) != usage || losses != index_.database().losses()) {
    return;
  }
  // Without a row, the file may have been removed since it was measured.
  if (measured && (usage || files_.measure(file))) {
    index_.set_disk_bytes(file, *measured);
  } else if (usage && failed_as(measured, ErrorKind::not_found)) {
    index_.on_missing_file(file);
  }
}

void CacheShard::recount() {
  Garbage garbage(*this);
  const MutexLock lock(mutex_);
  const bool has_lost_rows = index_.database().has_new_losses();
  if (const auto unreferenced = index_.recount_step()) {
    for (const auto& [file, disk_bytes] : *unreferenced) {
      garbage.add_file(file, disk_bytes);
    }
    needs_file_check_ = has_lost_rows;  // The rows of files may be among them.
  }
}

}  // namespace feedline
