#include "objects/spooled_body.h"

#include <fcntl.h>

#include "write/upload/staging_space.h"

namespace feedline::objects {
namespace {

/// Small enough to stay in the processor's cache between the checksum and the sink.
constexpr std::uint64_t kReadThroughBytes = 4 * kBlockBytes;

}  // namespace

void BlockHasher::add(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view data = bytes.substr(0, kBlockBytes - partial_block_.size());
    bytes.remove_prefix(data.size());
    if (partial_block_.append(data).size() == kBlockBytes) {
      of_whole_blocks_.append_range(checksums_of(partial_block_));
      partial_block_.clear();
    }
  }
}

Checksums BlockHasher::checksums() const {
  Checksums all = of_whole_blocks_;
  all.append_range(checksums_of(partial_block_));
  return all;
}

Result<SpooledBody> SpooledBody::create(Cache& cache, std::uint64_t size) {
  DiskSpace::ReservationPtr reservation = writing::reserve_for_staging(cache.disk_cache(), size);
  if (!reservation) {
    return fail(ErrorKind::throttled, "unsent and pinned bytes fill the cache. Raise --cache-size");
  }
  return SpooledBody(cache.disk_cache(), FL_TRY(open_file(cache.folder(), O_TMPFILE | O_RDWR)),
                     std::move(reservation));
}

Result<> SpooledBody::append(std::string_view bytes) {
  hasher_.add(bytes);
  const std::uint64_t offset = std::exchange(size_, size_ + bytes.size());
  Result<> written = write_at(file_, bytes, offset);
  while (failed_as(written, ErrorKind::no_space) && disk_cache_->free_disk_space(bytes.size())) {
    written = write_at(file_, bytes, offset);
  }
  return written;
}

Payload SpooledBody::payload() const {
  auto read = [this, blocks = checksums()](std::uint64_t offset, std::span<char> out) {
    return read_checked({.file = file_, .position = 0, .size = size_, .checksums = blocks}, offset, out)
        .transform_error(with_context("the request's body was damaged on the cache's disk"));
  };
  return {.size = size_, .read = std::move(read)};
}

Result<> read_through(const Payload& bytes, const std::function<Result<>(std::string_view data)>& sink,
                      const Cancel& cancel) {
  std::string data;
  for (std::uint64_t done = 0; done < bytes.size; done += data.size()) {
    if (cancel()) {
      return cancelled();
    }
    data.resize(std::min(kReadThroughBytes, bytes.size - done));
    FL_TRY(bytes.read(done, data));
    FL_TRY(sink(data));
  }
  return {};
}

Payload bytes_of_object(View& view, const Object& object, const Cancel& cancel) {
  return {.size = object.size, .read = [&](std::uint64_t offset, std::span<char> out) {
            return view.read(object, offset, out, cancel).transform([](std::uint64_t) {});
          }};
}

Payload slice_of(const Payload& whole, std::uint64_t start, std::uint64_t size) {
  return {.size = size, .read = [&whole, start](std::uint64_t offset, std::span<char> out) {
            return whole.read(start + offset, out);
          }};
}

}  // namespace feedline::objects
