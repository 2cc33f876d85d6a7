#include "disk_cache/data_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <ranges>

#include "base/packing.h"
#include "base/random.h"

namespace feedline {
namespace {

/// Nearly every file takes over 1 MiB, so a subfolder for each GiB has about a thousand files, until all 256
/// are in use. A small cache has one, since each takes a disk block.
constexpr std::uint64_t kBytesPerSubfolder = kGiB;
constexpr std::uint64_t kMaxSubfolders = 256;
constexpr std::uint64_t kFilesInARow = 1024;

/// Few files are written at one time.
constexpr std::size_t kMaxDirectFiles = 32;

/// A range's pages are dropped once this many later ranges are queued. By then the range is on the disk, and
/// all of its readers have read it.
constexpr std::size_t kMaxPendingPageDrops = 64;

std::optional<Subfolder> subfolder_named(std::string_view name) {
  constexpr int kHexadecimal = 16;
  return name.size() == 2 ? parse_number<Subfolder>(name, kHexadecimal) : std::nullopt;
}

std::uint64_t allocated_bytes_of(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return status.st_blocks * S_BLKSIZE;
}

bool is_aligned_for_direct_io(std::string_view bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data()) % kDiskBlockBytes == 0 &&
         bytes.size() % kDiskBlockBytes == 0;
}

/// Nothing if the folder can't be read.
std::vector<std::string> names_in_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator it(path, error); it != std::filesystem::end(it);
       it.increment(error)) {
    names.push_back(it->path().filename());
  }
  return names;
}

}  // namespace

std::string change_stamp_of(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return pack(status.st_size, status.st_ctim);
}

DataFolder::DataFolder(Options options)
    : path_(std::move(options.path)),
      subfolder_count_(std::clamp<std::uint64_t>(options.capacity / kBytesPerSubfolder, 1, kMaxSubfolders)),
      disk_(*options.disk),
      next_file_number_(random_id()),
      open_files_(options.max_open_files),
      direct_files_(kMaxDirectFiles) {}

auto DataFolder::in_subfolder(FileId id, const auto& make) const {
  auto made = make();
  if (failed_as(made, ErrorKind::not_found)) {
    const Result<> created = make_private_folder(path_).and_then(
        [&] { return make_private_folder(path_of_subfolder(static_cast<Subfolder>(id))); });
    made = created ? make() : std::unexpected(created.error());
  }
  return made;
}

auto DataFolder::with_file(FileId id, const auto& use) const {
  auto used = use();
  if (failed_as(used, ErrorKind::not_found)) {
    move_flat_file(id);
    used = use();
  }
  return used;
}

FileId DataFolder::new_id() {
  constexpr FileId kNeverZero = FileId{1} << 63U;
  return (random_id() << 8U) | kNeverZero | (next_file_number_++ / kFilesInARow % subfolder_count_);
}

Result<> DataFolder::create(FileId id) {
  const auto create_file = [&] { return open_file(path_of(id), O_RDWR | O_CREAT | O_EXCL | O_NOATIME); };
  FL_TRY(open_files_.find_or_open(id, [&] { return in_subfolder(id, create_file); }));
  return {};
}

Result<> DataFolder::link(FileId id, const std::string& path, std::uint64_t size) {
  const std::string target = path_of(id);
  return in_subfolder(id, [&]() -> Result<> {
    if (::link(path.c_str(), target.c_str()) != 0 ||
        ::truncate(target.c_str(), static_cast<off_t>(size)) != 0) {
      return fail_errno("cannot link {}", path);
    }
    return {};
  });
}

Result<DataFolder::SharedFd> DataFolder::open(FileId id) {
  return open_files_.find_or_open(id, [&] {
    const std::string path = path_of(id);
    Result<Fd> file = with_file(id, [&] { return open_file(path, O_RDWR | O_NOATIME); });
    // A disk that is too full for another subfolder still serves its flat files.
    return failed_as(file, ErrorKind::not_found) ? open_file(flat_path_of(id), O_RDWR | O_NOATIME)
                                                 : std::move(file);
  });
}

Result<> DataFolder::write(FileId id, std::string_view bytes, std::uint64_t offset) {
  const SharedFd file = FL_TRY(open(id));
  const MutexLock lock(write_mutex(id));
  return disk_.write(*file, bytes, offset);
}

Result<> DataFolder::write_through(FileId id, std::string_view bytes, std::uint64_t offset,
                                   PageCacheUse page_cache) {
  const bool tries_direct_io =
      page_cache == PageCacheUse::bypass && has_direct_io_ && is_aligned_for_direct_io(bytes);
  const Result<> direct = tries_direct_io ? write_direct(id, bytes, offset) : Result<>();
  if (tries_direct_io && direct) {
    return {};
  }
  FL_TRY(write(id, bytes, offset));
  // EINVAL, from a file system without direct I/O or with larger blocks.
  if (failed_as(direct, ErrorKind::failed)) {
    has_direct_io_ = false;
  }
  if (page_cache == PageCacheUse::absorb) {
    return {};
  }
  // The kernel can drop only pages that have been written.
  const SharedFd file = FL_TRY(open(id));
  ::sync_file_range(file->get(), static_cast<off_t>(offset), static_cast<off_t>(bytes.size()),
                    SYNC_FILE_RANGE_WRITE);
  if (page_cache == PageCacheUse::bypass) {
    drop_page_cache({.file = id, .offset = offset, .length = bytes.size()});
  }
  return {};
}

Result<> DataFolder::write_direct(FileId id, std::string_view bytes, std::uint64_t offset) {
  const SharedFd file = FL_TRY(direct_files_.find_or_open(
      id, [&] { return open_file(path_of(id), O_WRONLY | O_DIRECT | O_NOATIME); }));
  return disk_.write(*file, bytes, offset);
}

void DataFolder::set_size(FileId id, std::uint64_t size) {
  if (const Result<SharedFd> file = open(id)) {
    std::ignore = ::ftruncate((*file)->get(), static_cast<off_t>(size));
  }
}

std::uint64_t DataFolder::punch_holes(std::span<const FileRange> ranges) {
  const SharedFd file = ranges.empty() ? nullptr : open(ranges.front().file).value_or(nullptr);
  if (!file) {
    return 0;
  }
  // If the file system can't punch holes, the space is freed when the whole file is removed.
  const std::uint64_t before = allocated_bytes_of(*file);
  for (const FileRange& range : ranges) {
    ::fallocate(file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(range.offset),
                static_cast<off_t>(range.length));
  }
  return before - std::min(before, allocated_bytes_of(*file));
}

void DataFolder::drop_page_cache(const FileRange& range) {
  MutexLock lock(page_drops_mutex_);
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

void DataFolder::remove(FileId id) {
  // The last attempt is for a flat file that was moved between the first two.
  for (const std::string& path : {path_of(id), flat_path_of(id), path_of(id)}) {
    if (::unlink(path.c_str()) == 0) {
      break;
    }
  }
  direct_files_.erase(id);
  open_files_.erase(id);
}

Result<std::uint64_t> DataFolder::measure(FileId id) {
  const auto measure_path = [](const std::string& path) -> Result<std::uint64_t> {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
      return fail_errno("cannot measure {}", path);
    }
    return status.st_blocks * S_BLKSIZE;
  };
  const Result<std::uint64_t> bytes = with_file(id, [&] { return measure_path(path_of(id)); });
  return failed_as(bytes, ErrorKind::not_found) ? measure_path(flat_path_of(id)) : bytes;
}

bool DataFolder::move_flat_files(std::size_t count) {
  std::error_code error;
  auto& next = next_flat_file_ ? *next_flat_file_ : next_flat_file_.emplace(path_, error);
  for (; next != std::filesystem::end(next) && count > 0; next.increment(error)) {
    const std::string name = next->path().filename();
    if (const auto id = parse_number<FileId>(name); id && !subfolder_named(name)) {
      move_flat_file(*id);
      --count;
    }
  }
  return next == std::filesystem::end(next);
}

void DataFolder::move_flat_file(FileId id) const {
  const std::string flat = flat_path_of(id);
  const std::string target = path_of(id);
  if (::access(flat.c_str(), F_OK) == 0) {
    std::ignore = in_subfolder(id, [&]() -> Result<> {
      return ::rename(flat.c_str(), target.c_str()) == 0 ? Result<>() : fail_errno("cannot move {}", flat);
    });
  }
}

std::vector<Subfolder> DataFolder::subfolders() const {
  std::multimap<std::filesystem::file_time_type, Subfolder, std::greater<>> by_time;
  for (const std::string& name : names_in_folder(path_)) {
    if (const std::optional<Subfolder> subfolder = subfolder_named(name)) {
      std::error_code gone;
      by_time.emplace(std::filesystem::last_write_time(path_of_subfolder(*subfolder), gone), *subfolder);
    }
  }
  return by_time | std::views::values | std::ranges::to<std::vector>();
}

std::vector<FileId> DataFolder::files_in(Subfolder subfolder) const {
  std::vector<FileId> files;
  for (const std::string& name : names_in_folder(path_of_subfolder(subfolder))) {
    if (const auto id = parse_number<FileId>(name); id && static_cast<Subfolder>(*id) == subfolder) {
      files.push_back(*id);
    }
  }
  return files;
}

std::string DataFolder::path_of(FileId id) const {
  return format_text("{}/{:02x}/{}", path_, static_cast<Subfolder>(id), id);
}

std::string DataFolder::flat_path_of(FileId id) const {
  return format_text("{}/{}", path_, id);
}

std::string DataFolder::path_of_subfolder(Subfolder subfolder) const {
  return format_text("{}/{:02x}", path_, subfolder);
}

}  // namespace feedline
