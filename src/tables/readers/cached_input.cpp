#include "tables/readers/cached_input.h"

#include <arrow/buffer.h>

namespace feedline::table {
namespace {

/// Eight requests side by side, which is faster than one processor parses.
constexpr std::uint64_t kInputReadaheadBytes = 8 * kChunksPerGroup * kChunkBytes;

}  // namespace

arrow::Result<std::int64_t> CachedInput::ReadAt(std::int64_t position, std::int64_t count, void* out) {
  const ByteRange range{.offset = static_cast<std::uint64_t>(position),
                        .length = static_cast<std::uint64_t>(count)};
  // The last bytes are a footer, which a reader begins with.
  if (range.end() > prefetched_until_ && range.offset <= prefetched_until_ + kChunkBytes) {
    const ByteRange ahead{.offset = range.offset, .length = range.length + kInputReadaheadBytes};
    files_.prefetch(file_, {&ahead, 1}, cancel_);
    prefetched_until_ = ahead.end();
  }
  ARROW_RETURN_NOT_OK(
      to_arrow_status(files_.read(file_, range.offset, {static_cast<char*>(out), range.length}, cancel_)));
  return count;
}

arrow::Result<std::shared_ptr<arrow::Buffer>> CachedInput::ReadAt(std::int64_t position, std::int64_t count) {
  // A damaged file may name any size, which must not be allocated.
  if (static_cast<std::uint64_t>(count) > file_.size) {
    return arrow::Status::IOError("it is cut short");
  }
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                        arrow::AllocateBuffer(count, files_.memory_pool()));
  ARROW_RETURN_NOT_OK(ReadAt(position, count, buffer->mutable_data()));
  return buffer;
}

arrow::Result<std::int64_t> CachedInput::Read(std::int64_t count, void* out) {
  const auto start = static_cast<std::int64_t>(position_);
  return ReadAt(start, advance(count), out);
}

arrow::Result<std::shared_ptr<arrow::Buffer>> CachedInput::Read(std::int64_t count) {
  const auto start = static_cast<std::int64_t>(position_);
  return ReadAt(start, advance(count));
}

arrow::Status CachedInput::Seek(std::int64_t position) {
  position_ = position;
  return {};
}

std::int64_t CachedInput::advance(std::int64_t count) {
  const std::uint64_t length = std::min<std::uint64_t>(count, end_ - std::min(position_, end_));
  position_ += length;
  return static_cast<std::int64_t>(length);
}

}  // namespace feedline::table
