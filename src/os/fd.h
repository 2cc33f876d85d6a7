// This folder wraps what the operating system provides: file descriptors and files (here), child processes,
// Unix sockets, the mount table, and the machine's CPU and disk counters. Failures are returned as `Result`.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/result.h"

namespace feedline {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  [[nodiscard]] int get() const { return fd_; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

  /// The file's path under /proc/self/fd. It is short, and stays valid even if the file is unlinked.
  [[nodiscard]] std::string path() const;

 private:
  int fd_ = -1;
};

/// Opens with O_CLOEXEC. A new file gets mode 0600.
Result<Fd> open_file(const std::string& path, int flags);

/// Fills `buffer`. An early end of the file is an error.
Result<> read_at(const Fd& file, std::span<char> buffer, std::uint64_t offset);
Result<> write_at(const Fd& file, std::string_view bytes, std::uint64_t offset);

/// Returns once the file's bytes, or the folder's names, are on the disk.
Result<> sync_to_disk(const Fd& file);

/// Reads a file or a pipe to its end, and refuses one longer than `limit`.
Result<std::string> read_file(const std::string& path, std::uint64_t limit);

enum class Durability : std::uint8_t { process_crash, power_loss };

/// Replaces a file atomically, by renaming a temporary file over it. The file gets mode 0600.
Result<> replace_file(const std::string& path, std::string_view bytes,
                      Durability durability = Durability::power_loss);

/// Like `mkdir -p`. The last folder gets mode 0700 if it is new.
Result<> make_private_folder(const std::string& path);

/// The space that a file takes on disk, or 0 if it is missing.
std::uint64_t disk_bytes_of(const std::string& path);

/// 0 for anything but a regular file.
std::uint64_t size_of(const Fd& file);

/// The disk space of all files beneath a folder.
std::uint64_t disk_bytes_beneath(const std::string& folder);

/// Takes an exclusive lock that lasts as long as the result. Fails as `unavailable` if another holds it.
Result<Fd> lock_file(const std::string& path);

}  // namespace feedline
