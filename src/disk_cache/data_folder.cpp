#include "disk_cache/data_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/packing.h"
#include "base/random.h"

namespace feedline {
namespace {

/// Covers 32 GiB of packs. Beyond that, a read may cost an `open`.
constexpr std::uint64_t kMaxOpenFiles = 512;

/// A range's pages are dropped once this many later ranges are queued. By then the range is on the disk, and
/// all of its readers have read it.
constexpr std::size_t kMaxPendingPageDrops = 64;

}  // namespace

std::string change_stamp_of(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return pack(status.st_size, status.st_ctim);
}

DataFolder::DataFolder(std::string path, DiskIo& disk)
    : path_(std::move(path)), disk_(disk), open_files_(kMaxOpenFiles) {
  std::error_code error;
  for (std::filesystem::directory_iterator it(path_, error); it != std::filesystem::end(it);
       it.increment(error)) {
    if (const auto id = parse_number<FileId>(it->path().filename().native())) {
      disk_bytes_ += sizes_[*id] = disk_bytes_of(it->path());
    }
  }
}

std::set<FileId> DataFolder::ids() {
  const MutexLock lock(mutex_);
  return sizes_ | std::views::keys | std::ranges::to<std::set>();
}

Result<FileId> DataFolder::create() {
  const FileId id = random_id();
  Result<Fd> file = open_file(path_of(id), O_RDWR | O_CREAT | O_EXCL | O_NOATIME);
  if (failed_as(file, ErrorKind::not_found)) {
    FL_TRY(make_private_folder(path_));
    file = open_file(path_of(id), O_RDWR | O_CREAT | O_EXCL | O_NOATIME);
  }
  auto shared = std::make_shared<const Fd>(FL_TRY(std::move(file)));
  const MutexLock lock(mutex_);
  sizes_[id] = 0;
  open_files_.put(pack(id), std::move(shared));
  return id;
}

Result<FileId> DataFolder::link(const std::string& path, std::uint64_t size) {
  const FileId id = random_id();
  if (::truncate(path.c_str(), static_cast<off_t>(size)) != 0 ||
      ::link(path.c_str(), path_of(id).c_str()) != 0) {
    return fail_errno("cannot link {}", path);
  }
  const MutexLock lock(mutex_);
  disk_bytes_ += sizes_[id] = disk_bytes_of(path);
  return id;
}

Result<DataFolder::SharedFd> DataFolder::open(FileId id) {
  const MutexLock lock(mutex_);
  if (const SharedFd* file = open_files_.find(bytes_of(id))) {
    return *file;
  }
  if (!sizes_.contains(id)) {
    return fail(ErrorKind::not_found, "its file is gone");
  }
  return open_files_.put(pack(id),
                         std::make_shared<const Fd>(FL_TRY(open_file(path_of(id), O_RDWR | O_NOATIME))));
}

bool DataFolder::has(FileId id) {
  const MutexLock lock(mutex_);
  return sizes_.contains(id);
}

Result<> DataFolder::write(FileId id, std::string_view bytes, std::uint64_t offset) {
  const SharedFd file = FL_TRY(open(id));
  MutexLock write_lock(write_mutexes_[id % write_mutexes_.size()]);
  Result<> written = disk_.write(*file, bytes, offset);
  write_lock.unlock();
  update_disk_usage(id, *file);
  return written;
}

void DataFolder::punch_hole(FileId id, std::uint64_t offset, std::uint64_t length) {
  // If the file system can't punch holes, the space is freed when the whole pack is removed.
  if (const Result<SharedFd> file = open(id)) {
    ::fallocate((*file)->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                static_cast<off_t>(length));
    update_disk_usage(id, **file);
  }
}

void DataFolder::start_writeback(const FileRange& range) {
  if (const Result<SharedFd> file = open(range.file)) {
    ::sync_file_range((*file)->get(), static_cast<off_t>(range.offset), static_cast<off_t>(range.length),
                      SYNC_FILE_RANGE_WRITE);
  }
}

void DataFolder::drop_page_cache(const FileRange& range) {
  MutexLock lock(mutex_);
  pending_page_drops_.push_back(range);
  if (pending_page_drops_.size() > kMaxPendingPageDrops) {
    const FileRange oldest = pending_page_drops_.front();
    pending_page_drops_.pop_front();
    lock.unlock();
    if (const Result<SharedFd> file = open(oldest.file)) {
      ::posix_fadvise((*file)->get(), static_cast<off_t>(oldest.offset), static_cast<off_t>(oldest.length),
                      POSIX_FADV_DONTNEED);
    }
  }
}

DataFolder::SharedFd DataFolder::remove(FileId id) {
  SharedFd last = open(id).value_or(nullptr);
  ::unlink(path_of(id).c_str());
  const MutexLock lock(mutex_);
  open_files_.erase(bytes_of(id));
  if (const auto size = sizes_.extract(id)) {
    disk_bytes_ -= size.mapped();
  }
  return last;
}

std::string DataFolder::path_of(FileId id) const {
  return format_text("{}/{}", path_, id);
}

void DataFolder::update_disk_usage(FileId id, const Fd& file) {
  const MutexLock lock(mutex_);
  struct stat status{};
  if (const auto size = sizes_.find(id); size != sizes_.end() && ::fstat(file.get(), &status) == 0) {
    const std::uint64_t now = status.st_blocks * S_BLKSIZE;
    disk_bytes_ += now - std::exchange(size->second, now);
  }
}

}  // namespace feedline
