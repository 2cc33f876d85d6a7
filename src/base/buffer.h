#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace feedline {

/// Memory for bytes on their way to a reader or a disk. It starts out uninitialized. Large buffers are
/// aligned for direct I/O, and are reused, since filling fresh pages costs more than the copy itself.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size);

  static Buffer copy_of(std::string_view bytes);

  /// Gives the system the pooled memory that has been unused since the last call.
  static void trim_pool();

  [[nodiscard]] std::size_t size() const { return memory_ ? memory_.get_deleter().size : 0; }
  [[nodiscard]] std::span<char> span() { return {memory_.get(), size()}; }
  [[nodiscard]] std::string_view view() const { return {memory_.get(), size()}; }

 private:
  struct Free {
    std::size_t size;
    void operator()(char* memory) const;
  };

  std::unique_ptr<char, Free> memory_;
};

using SharedBuffer = std::shared_ptr<const Buffer>;

/// A part of a buffer, which it keeps alive.
struct Slice {
  SharedBuffer buffer;
  std::string_view bytes;
};

}  // namespace feedline
