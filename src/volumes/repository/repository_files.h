// What a store in a folder needs of the disk, beyond a source's calls.
#pragma once

#include <cstdlib>
#include <memory>

#include "os/fd.h"

namespace feedline::volume {

/// Memory from which the disk takes bytes directly.
class BlockBuffer {
 public:
  /// `size` is in whole blocks.
  explicit BlockBuffer(std::uint64_t size);

  [[nodiscard]] char* data() const { return bytes_.get(); }

 private:
  std::unique_ptr<char, decltype(&std::free)> bytes_;
};

/// Opens a plain file, by a path with no symbolic link.
Result<Fd> open_plain_file(const std::string& path, int flags);

/// Makes it if it is missing. Writes pass the page cache by, which is several times as fast.
Result<Fd> open_for_direct_writes(const std::string& path);

/// `bytes` are whole blocks of a BlockBuffer.
Result<> write_blocks(const Fd& file, std::string_view bytes, std::uint64_t offset);

/// Whether nothing was ever written to a range.
bool is_hole(const Fd& file, std::uint64_t from, std::uint64_t to);

/// Whether only this machine's kernel can be using the folder, or the nearest one above it that exists.
bool is_on_local_disk(const std::string& folder);

/// Whether something on this machine has a file open, as a kernel's mount does, or that can't be ruled out.
bool is_open(const std::string& path);

/// Whoever opens it at the same moment finds that it has no link left. Returns whether it is gone.
bool remove_unless_open(const std::string& path);

}  // namespace feedline::volume
