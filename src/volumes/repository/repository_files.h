// File operations that a repository in a folder needs beyond those of `Source`.
#pragma once

#include <cstdlib>
#include <memory>

#include "os/fd.h"

namespace feedline::volume {

/// Memory that is aligned for direct I/O.
class BlockBuffer {
 public:
  /// `size` is in whole blocks.
  explicit BlockBuffer(std::uint64_t size);

  [[nodiscard]] char* data() const { return bytes_.get(); }

 private:
  std::unique_ptr<char, decltype(&std::free)> bytes_;
};

/// Opens a regular file. Fails if the path has a symbolic link.
Result<Fd> open_plain_file(const std::string& path, int flags);

/// Creates the file if it is missing. Writes bypass the page cache, which is several times as fast.
Result<Fd> open_for_direct_writes(const std::string& path);

/// `bytes` are whole blocks of a BlockBuffer.
Result<> write_blocks(const Fd& file, std::string_view bytes, std::uint64_t offset);

/// Whether nothing was ever written to a range.
bool is_hole(const Fd& file, std::uint64_t from, std::uint64_t to);

/// Returns once any further change to a file gets a later ctime than the changes so far. The kernel advances
/// file times only once a tick.
void wait_for_later_ctime();

/// Whether the folder, or its nearest existing ancestor, is on a file system that only this machine's kernel
/// can be using.
bool is_on_local_disk(const std::string& folder);

/// Whether a process or a kernel mount on this machine has the file open. Also true if that can't be
/// determined.
bool is_open(const std::string& path);

/// Returns whether the file is gone. A process that opens it at the same moment sees a link count of 0.
bool remove_unless_open(const std::string& path);

}  // namespace feedline::volume
