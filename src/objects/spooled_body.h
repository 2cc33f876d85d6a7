// The body of a client's request. It is spooled to the cache's disk until it is complete and checked, since
// an upload may have to send it more than once. Its blocks are hashed as they are written, and verified at
// every read.
#pragma once

#include "base/payload.h"
#include "view/view.h"

namespace feedline::objects {

/// Makes the checksums that `read_checked` needs, from bytes that come in pieces of any size.
class BlockHasher {
 public:
  void add(std::string_view bytes);

  /// Of all the bytes so far.
  [[nodiscard]] Checksums checksums() const;

 private:
  Checksums of_whole_blocks_;
  std::string partial_block_;
};

/// One body, in an unnamed temporary file.
class SpooledBody {
 public:
  /// Reserves `size` bytes. Fails as `throttled` if the disk cache has no room for them.
  static Result<SpooledBody> create(Cache& cache, std::uint64_t size);

  Result<> append(std::string_view bytes);

  /// Reading gives exactly the bytes that were appended, or fails. This body must outlive the result.
  [[nodiscard]] Payload payload() const;
  [[nodiscard]] const Fd& file() const { return file_; }
  [[nodiscard]] Checksums checksums() const { return hasher_.checksums(); }

 private:
  SpooledBody(DiskCache& disk_cache, Fd file, DiskSpace::ReservationPtr reservation)
      : disk_cache_(&disk_cache), file_(std::move(file)), reservation_(std::move(reservation)) {}

  DiskCache* disk_cache_;
  Fd file_;
  DiskSpace::ReservationPtr reservation_;
  std::uint64_t size_ = 0;
  BlockHasher hasher_;
};

/// A run of an object's bytes, with the hidden object that has them if they were spilled.
struct BodySegment {
  std::uint64_t size = 0;
  std::optional<Object> spilled;
};

/// Gives `sink` all of `bytes`, in order.
Result<> read_through(const Payload& bytes, const std::function<Result<>(std::string_view data)>& sink,
                      const Cancel& cancel);

/// Reading fails as `stale` if that version is gone. The arguments must outlive the result.
Payload bytes_of_object(View& view, const Object& object, const Cancel& cancel);

/// `size` bytes of `whole`, from `start` on. `whole` must outlive the result.
Payload slice_of(const Payload& whole, std::uint64_t start, std::uint64_t size);

}  // namespace feedline::objects
