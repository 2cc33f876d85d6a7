#include "os/fd.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/units.h"

namespace feedline {

Fd::~Fd() {
  if (fd_ >= 0) {
    ::close(fd_);
  }
}

std::string Fd::path() const {
  return format_text("/proc/self/fd/{}", fd_);
}

Result<Fd> open_file(const std::string& path, int flags) {
  Fd file(::open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) {
    return fail_errno("cannot open {}", path);
  }
  return file;
}

Result<> read_at(const Fd& file, std::span<char> buffer, std::uint64_t offset) {
  while (!buffer.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pread(file.get(), buffer.data(), buffer.size(), static_cast<off_t>(offset)));
    if (count < 0) {
      return fail_errno("cannot read");
    }
    if (count == 0) {
      return fail(ErrorKind::stale, "the file ends early");
    }
    buffer = buffer.subspan(count);
    offset += count;
  }
  return {};
}

Result<> write_at(const Fd& file, std::string_view bytes, std::uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (count < 0) {
      return fail_errno("cannot write");
    }
    bytes.remove_prefix(count);
    offset += count;
  }
  return {};
}

Result<> sync_to_disk(const Fd& file) {
  return ::fdatasync(file.get()) == 0 ? Result<>() : fail_errno("cannot write to the disk");
}

Result<std::string> read_file(const std::string& path, std::uint64_t limit) {
  const Fd file = FL_TRY(open_file(path, O_RDONLY));
  std::string content;
  std::array<char, 16 * kKiB> buffer{};
  while (content.size() <= limit) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size()));
    if (count < 0) {
      return fail_errno("cannot read {}", path);
    }
    if (count == 0) {
      return content;
    }
    content.append(buffer.data(), count);
  }
  return fail(ErrorKind::too_large, "{} is larger than the limit of {}", path, format_size(limit));
}

Result<> replace_file(const std::string& path, std::string_view bytes, Durability durability) {
  const bool syncs = durability == Durability::power_loss;
  const std::string temporary = path + ".new";
  const Fd file = FL_TRY(open_file(temporary, O_WRONLY | O_CREAT | O_TRUNC));
  FL_TRY(write_at(file, bytes, 0));
  FL_TRY(syncs ? sync_to_disk(file) : Result<>());
  if (::rename(temporary.c_str(), path.c_str()) != 0) {
    return fail_errno("cannot write {}", path);
  }
  return syncs ? sync_to_disk(FL_TRY(open_file(path.substr(0, path.rfind('/') + 1), O_RDONLY | O_DIRECTORY)))
               : Result<>();
}

Result<> make_private_folder(const std::string& path) {
  std::error_code error;
  if (std::filesystem::create_directories(path, error)) {
    std::filesystem::permissions(path, std::filesystem::perms::owner_all, error);
  }
  return error ? fail_system(error.value(), "cannot create " + path) : Result<>();
}

std::uint64_t disk_bytes_of(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? status.st_blocks * S_BLKSIZE : 0;
}

std::uint64_t size_of(const Fd& file) {
  struct stat status{};
  return ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

std::uint64_t disk_bytes_beneath(const std::string& folder) {
  std::uint64_t bytes = 0;
  std::error_code error;
  using Tree = std::filesystem::recursive_directory_iterator;
  for (Tree it(folder, error); it != Tree(); it.increment(error)) {
    bytes += disk_bytes_of(it->path());
  }
  return bytes;
}

Result<Fd> lock_file(const std::string& path) {
  Fd file = FL_TRY(open_file(path, O_RDWR | O_CREAT));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    return fail_errno("cannot lock {}", path);
  }
  return file;
}

}  // namespace feedline
