#include "volumes/repository/repository_files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "sources/file/local_paths.h"
#include "volumes/erofs/index_tables.h"

namespace feedline::volume {
namespace {

constexpr long kZfsMagic = 0x2FC12FC1;
constexpr long kBcachefsMagic = 0xCA451A4E;
constexpr std::array<long, 11> kLocalFileSystems{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC,
                                                 F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
                                                 SQUASHFS_MAGIC,   EROFS_SUPER_MAGIC_V1,  ISOFS_SUPER_MAGIC,
                                                 kZfsMagic,        kBcachefsMagic};

/// Anyone who may enter the repository's folder may mount from it.
constexpr mode_t kDataMode = 0644;

/// The kernel grants a write lease only if nobody else has the file open, and blocks other opens until the
/// lease's holder closes it.
Result<Fd> open_exclusively(const std::string& path) {
  Fd file = FL_TRY(open_plain_file(path, O_RDONLY));
  ::fcntl(file.get(), F_SETSIG, SIGURG);  // The default signal for a lease break would kill us.
  if (::fcntl(file.get(), F_SETLEASE, F_WRLCK) != 0) {
    return fail(ErrorKind::failed, "it is open");
  }
  return file;
}

}  // namespace

BlockBuffer::BlockBuffer(std::uint64_t size)
    : bytes_(static_cast<char*>(std::aligned_alloc(kBlockBytes, size)), &std::free) {}

Result<Fd> open_plain_file(const std::string& path, int flags) {
  const Fd name = FL_TRY(local_paths::open_path(trim(path, "/"), O_PATH));
  struct stat status{};
  if (::fstat(name.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return fail(ErrorKind::failed, "{} is no plain file", printable(path));
  }
  Fd file(::open(name.path().c_str(), flags | O_CLOEXEC));
  return file ? Result<Fd>(std::move(file)) : fail_errno("cannot open {}", path);
}

Result<Fd> open_for_direct_writes(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, kDataMode));
  if (!file) {
    return fail_errno("cannot write {}", path);
  }
  ::fcntl(file.get(), F_SETFL, O_DIRECT);  // If this is refused, writes are only slower.
  FL_TRY(sync_to_disk(FL_TRY(open_file(folder, O_RDONLY | O_DIRECTORY))));
  return file;
}

Result<> write_blocks(const Fd& file, std::string_view bytes, std::uint64_t offset) {
  // Direct writes run in parallel only into space that is already allocated.
  ::fallocate(file.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes.size()));
  return write_at(file, bytes, offset);
}

bool is_hole(const Fd& file, std::uint64_t from, std::uint64_t to) {
  const off_t data = ::lseek(file.get(), static_cast<off_t>(from), SEEK_DATA);
  return data < 0 || std::cmp_greater_equal(data, to);
}

void wait_for_later_ctime() {
  timespec tick{};
  ::clock_getres(CLOCK_REALTIME_COARSE, &tick);
  std::this_thread::sleep_for(2 * from_timespec(tick).time_since_epoch());
}

bool is_on_local_disk(const std::string& folder) {
  struct statfs status{};
  for (std::filesystem::path path = folder; ::statfs(path.c_str(), &status) != 0 && path != "/";) {
    path = path.parent_path();
  }
  return std::ranges::contains(kLocalFileSystems, status.f_type);
}

bool is_open(const std::string& path) {
  const Result<Fd> exclusive = open_exclusively(path);
  return !exclusive && exclusive.error().kind != ErrorKind::not_found;
}

bool remove_unless_open(const std::string& path) {
  const Result<Fd> exclusive = open_exclusively(path);
  return exclusive ? ::unlink(path.c_str()) == 0 : exclusive.error().kind == ErrorKind::not_found;
}

}  // namespace feedline::volume
