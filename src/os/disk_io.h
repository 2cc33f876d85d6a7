#pragma once

#include "os/fd.h"

namespace feedline {

/// The calls that change the cache's files. Tests replace it with one that fails. Thread-safe.
class DiskIo {
 public:
  DiskIo() = default;
  DiskIo(DiskIo&&) = delete;
  virtual ~DiskIo() = default;

  virtual Result<> write(const Fd& file, std::string_view bytes, std::uint64_t offset) {
    return write_at(file, bytes, offset);
  }
  virtual Result<> sync(const Fd& file) { return sync_to_disk(file); }

  /// SQLite does its own I/O. This is called before each commit of a database, which fails if this does.
  virtual Result<> begin_commit() { return {}; }
};

/// The real implementation, which makes the system calls.
inline DiskIo& system_disk_io() {
  static DiskIo disk;
  return disk;
}

}  // namespace feedline
