#pragma once

#include "base/buffer.h"

namespace feedline {

/// Where the bytes of one read go: into the caller's memory, or into a slice. A slice takes no memory while
/// the read waits, and shares a chunk that is in memory instead of copying it.
class ReadOutput {
 public:
  explicit ReadOutput(std::span<char> memory) : memory_(memory), size_(memory.size()) {}
  explicit ReadOutput(std::size_t size) : size_(size) {}

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Memory to fill with all of the bytes.
  std::span<char> memory() {
    if (!memory_.empty()) {
      return memory_;
    }
    const auto buffer = std::make_shared<Buffer>(size_);
    slice_ = {.buffer = buffer, .bytes = buffer->view()};
    return buffer->span();
  }

  /// Takes the bytes from `offset` in `buffer` instead.
  void assign(const SharedBuffer& buffer, std::size_t offset) {
    if (memory_.empty()) {
      slice_ = {.buffer = buffer, .bytes = buffer->view().substr(offset, size_)};
    } else {
      buffer->view().copy(memory_.data(), size_, offset);
    }
  }

  /// Leaves this without a slice.
  Slice take_slice() { return std::exchange(slice_, {}); }

 private:
  std::span<char> memory_;
  std::size_t size_;
  Slice slice_;
};

}  // namespace feedline
