// The memory into which a mount's requests are read. The supervisor holds it, so the requests that a worker
// has read and not answered are still there for the next worker.
//
// A request is safe from the moment that `read` takes it out of the kernel's queue, since the kernel itself
// copies it here. Nothing records a reply: the next worker asks the kernel which of the requests that it
// finds still wait for one. So there is no bookkeeping that a kill could interrupt. docs/disk-formats.md has
// the layout.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "frontends/fuse/kernel/kernel_messages.h"
#include "os/fd.h"

namespace feedline::fuse {

/// Thread-safe. One process at a time may use the memory.
class RequestMemory {
 public:
  /// A slot holds any request but a large write or a long list of forgotten inodes. A buffer holds any
  /// request.
  static constexpr std::size_t kSlotBytes = 8 * kKiB;

  /// Owns a slot or a buffer, or nothing.
  class Block {
   public:
    Block() = default;
    Block(Block&& other) noexcept { swap(other); }
    Block& operator=(Block other) noexcept {
      swap(other);
      return *this;
    }
    ~Block();

    explicit operator bool() const { return memory_ != nullptr; }
    [[nodiscard]] bool is_buffer() const { return bytes_.size() > kSlotBytes; }
    [[nodiscard]] std::span<char> bytes() const { return bytes_; }

    /// These describe the request that was last stored or read into the block.
    [[nodiscard]] fuse_in_header header() const;
    [[nodiscard]] std::span<char> request() const { return bytes_.first(header().len); }

    /// Stores a request, or the start of one, with the length of `request` in its header. After a kill, the
    /// block holds all of that or none.
    void store(std::span<const char> request);

    /// Frees a buffer's pages beyond its request.
    void shrink_to_fit();

   private:
    friend class RequestMemory;

    Block(RequestMemory& memory, std::span<char> bytes) : memory_(&memory), bytes_(bytes) {}
    void swap(Block& other) noexcept;
    void set_id(std::uint64_t id);

    RequestMemory* memory_ = nullptr;
    std::span<char> bytes_;
    bool is_resident_ = false;
  };

  struct Options {
    bool has_writes = false;        ///< Otherwise only the start of a buffer takes memory.
    std::size_t spare_buffers = 0;  ///< How many free buffers keep their pages.
  };

  /// Makes the memory of a new mount.
  static Result<Fd> create();
  static Result<std::unique_ptr<RequestMemory>> open(Fd file, Options options);
  RequestMemory(RequestMemory&&) = delete;
  ~RequestMemory();

  /// Returns the requests that an earlier process left and that still wait for a reply, the oldest first. A
  /// request that is both in a slot and in a buffer is returned once, in its slot. Call it once, before
  /// taking a block.
  std::vector<Block> recover(const std::function<bool(std::uint64_t id)>& awaits_reply);

  /// The headers of the requests in `file` that need a reply, whether or not they have had it. It changes
  /// nothing, so a worker may be using the memory.
  static std::vector<fuse_in_header> headers_in(const Fd& file);

  /// These return an empty block if all of the memory is in use.
  Block take_slot();
  Block take_buffer();

 private:
  struct FreeBlocks {
    std::vector<std::span<char>> resident;
    std::vector<std::span<char>> discarded;
  };

  RequestMemory(Fd file, char* segments, Options options)
      : file_(std::move(file)), segments_(segments), options_(options) {}

  FreeBlocks& free_blocks(std::size_t block_bytes) FL_REQUIRES(mutex_) {
    return block_bytes == kSlotBytes ? free_slots_ : free_buffers_;
  }
  Block take(std::size_t block_bytes);
  void give_back(std::span<char> block, bool is_resident);
  bool add_segment(std::size_t block_bytes) FL_REQUIRES(mutex_);

  const Fd file_;
  char* const segments_;
  const Options options_;

  Mutex mutex_;
  std::size_t segment_count_ FL_GUARDED_BY(mutex_) = 0;
  FreeBlocks free_slots_ FL_GUARDED_BY(mutex_);
  FreeBlocks free_buffers_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::fuse
