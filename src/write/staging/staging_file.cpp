#include "write/staging/staging_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "crypto/crc32c.h"
#include "write/staging/staging_area.h"

namespace feedline::writing {
namespace {

/// A write's checksummed ranges end at multiples of this. That bounds what a small read has to verify, while
/// the ranges of a large file take a thousandth of its size in memory.
constexpr std::uint64_t kRangeAlignment = 64 * kKiB;

std::unexpected<Error> damaged_on_disk() {
  return fail(ErrorKind::failed, "they are damaged on the local disk");
}

Result<std::string> bytes_between(const Fd& file, std::uint64_t start, std::uint64_t end) {
  std::string bytes(end - start, '\0');
  return read_at(file, bytes, start).transform([&] { return std::move(bytes); });
}

}  // namespace

ChecksummedRange ChecksummedRange::of(std::uint64_t position, std::string_view bytes) {
  return {
      .position = position, .length = static_cast<std::uint32_t>(bytes.size()), .checksum = crc32c(bytes)};
}

StagingFile::StagingFile(StagingArea& staging, std::uint64_t id)
    : staging_(staging), id_(id), disk_bytes_(disk_bytes_of(path())) {
  staging_.count(disk_bytes_, 0);
}

StagingFile::~StagingFile() {
  staging_.add_garbage({{id_, disk_bytes_}});
}

std::string StagingFile::path() const {
  return staging_.path_of(id_);
}

Result<StagingFile::SharedFd> StagingFile::open(int flags) {
  if (const MutexLock lock(mutex_); SharedFd file = fd_.lock()) {
    return file;
  }
  // Without the mutex, which others take under the state lock.
  Result<Fd> opened = open_file(path(), O_RDWR | O_NOATIME | flags);
  if (failed_as(opened, ErrorKind::not_found)) {
    is_damaged_ = true;
  }
  const auto ours = std::make_shared<const Fd>(FL_TRY(std::move(opened)));
  const MutexLock lock(mutex_);
  const SharedFd theirs = fd_.lock();
  fd_ = theirs ? theirs : ours;
  return theirs ? theirs : ours;
}

Result<> StagingFile::read(const Fd& file, std::uint64_t position, std::span<char> out) {
  Result<> outcome = is_unchecked_ ? read_at(file, out, position) : read_checked(file, position, out);
  if (!outcome && !is_unchecked_) {
    const std::scoped_lock writing(write_mutex_);  // The first attempt may have raced with a write.
    outcome = read_checked(file, position, out);
    const auto is_spilled = [](const StagedRun& run) { return run.spilled.has_value(); };
    if (!outcome && std::ranges::any_of(locate(position, position + out.size()), is_spilled)) {
      return fail(ErrorKind::stale, "the bytes have been spilled");
    }
    if (!outcome) {
      is_damaged_ = true;
    }
  }
  return outcome ? outcome
                 : fail(ErrorKind::failed, "its unsent bytes cannot be read: {}", outcome.error().message);
}

Result<> StagingFile::read_checked(const Fd& file, std::uint64_t position, std::span<char> out) const {
  const std::uint64_t end = position + out.size();
  const ChecksummedRanges ranges = ranges_within(position, end);
  FL_TRY(read_at(file, out, position));
  std::uint64_t next = position;
  for (const ChecksummedRange& range : ranges) {
    if (range.position > next) {
      break;
    }
    const std::uint64_t stop = std::min(range.end(), end);
    std::uint32_t checksum = crc32c(FL_TRY(bytes_between(file, range.position, next)));
    checksum = crc32c({out.data() + (next - position), stop - next}, checksum);
    checksum = crc32c(FL_TRY(bytes_between(file, stop, range.end())), checksum);
    if (checksum != range.checksum) {
      break;
    }
    next = stop;
  }
  return next == end ? Result<>() : damaged_on_disk();
}

Result<ChecksummedRanges> StagingFile::prepare_write(const Fd& file, std::uint64_t start, std::uint64_t end) {
  ChecksummedRanges added;
  for (const std::uint64_t cut : {start, end}) {
    const ChecksummedRanges found = ranges_within(cut, cut + 1);
    if (found.empty() || found.front().position == cut) {
      continue;
    }
    const ChecksummedRange& whole = found.front();
    std::string bytes(whole.length, '\0');
    FL_TRY(read(file, whole.position, bytes));
    const std::string_view view = bytes;
    const MutexLock lock(mutex_);
    for (const ChecksummedRange& half :
         {ChecksummedRange::of(whole.position, view.substr(0, cut - whole.position)),
          ChecksummedRange::of(cut, view.substr(cut - whole.position))}) {
      ranges_[half.end()] = added.emplace_back(half);
    }
  }
  return added;
}

Result<ChecksummedRanges> StagingFile::write(const Fd& file, std::uint64_t position, std::string_view bytes) {
  // The checksums are made first, while the bytes are still those that the writer gave.
  const std::uint64_t end = position + bytes.size();
  ChecksummedRanges added;
  for (std::uint64_t start = position; start < end; start = added.back().end()) {
    const std::string_view run = bytes.substr(start - position, kRangeAlignment - (start % kRangeAlignment));
    // Consecutive small writes share a range.
    const ChecksummedRanges before =
        start % kRangeAlignment == 0 ? ChecksummedRanges() : ranges_within(start - 1, start);
    ChecksummedRange range = before.empty() || before.front().end() != start
                                 ? ChecksummedRange{.position = start}
                                 : before.front();
    range.length += static_cast<std::uint32_t>(run.size());
    range.checksum = crc32c(run, range.checksum);
    added.push_back(range);
  }

  const std::scoped_lock writing(write_mutex_);
  const Result<> written = staging_.write(file, bytes, position);
  update_disk_usage(file);
  const MutexLock lock(mutex_);
  erase_ranges(position, end);
  for (auto& [start, spill] : spills_) {
    spill.is_outdated = spill.is_outdated || (start < end && position < spill.end);
  }
  FL_TRY(written);
  for (const ChecksummedRange& range : added) {
    erase_ranges(range.position, range.end());
    ranges_[range.end()] = range;
  }
  return added;
}

void StagingFile::add_range(const ChecksummedRange& range) {
  const MutexLock lock(mutex_);
  erase_ranges(range.position, range.end());
  ranges_[range.end()] = range;
}

ChecksummedRanges StagingFile::ranges_within(std::uint64_t start, std::uint64_t end) const {
  ChecksummedRanges found;
  const MutexLock lock(mutex_);
  for (auto it = ranges_.upper_bound(start); it != ranges_.end() && it->second.position < end; ++it) {
    found.push_back(it->second);
  }
  return found;
}

void StagingFile::erase_ranges(std::uint64_t start, std::uint64_t end) {
  for (auto it = ranges_.upper_bound(start); it != ranges_.end() && it->second.position < end;) {
    it = ranges_.erase(it);
  }
}

void StagingFile::update_disk_usage(const Fd& file) {
  if (struct stat status{}; ::fstat(file.get(), &status) == 0) {
    const std::uint64_t now = status.st_blocks * S_BLKSIZE;
    staging_.count(now, disk_bytes_.exchange(now));
  }
}

void StagingFile::transfer_to_cache() {
  staging_.count(0, disk_bytes_.exchange(0));
}

}  // namespace feedline::writing
