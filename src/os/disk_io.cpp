#include "os/disk_io.h"

namespace feedline {

Result<> DiskIo::write(const Fd& file, std::string_view bytes, std::uint64_t offset) {
  return write_at(file, bytes, offset);
}

Result<> DiskIo::sync(const Fd& file) {
  return sync_to_disk(file);
}

Result<> DiskIo::begin_commit() {
  return {};
}

DiskIo& system_disk_io() {
  static DiskIo disk;
  return disk;
}

}  // namespace feedline
