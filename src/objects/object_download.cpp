#include "objects/object_download.h"

#include "base/thread_group.h"
#include "objects/object_keys.h"

namespace feedline::objects {
namespace {

/// The client waits for all chunks, so several short requests are better than one long one.
constexpr std::uint64_t kChunksPerFetch = 2;
constexpr std::size_t kMaxConcurrentFetches = 4;

Result<> read_chunk_at(const DiskCache::ChunkLocation& location, std::uint64_t size, std::uint64_t offset,
                       std::span<char> out) {
  return read_checked(
      {.file = *location.file, .position = location.position, .size = size, .checksums = location.checksums},
      offset, out);
}

}  // namespace

ObjectDownload::ObjectDownload(View& view, Object object, std::uint64_t offset, std::uint64_t size)
    : view_(view),
      disk_cache_(view.cache().disk_cache()),
      fetcher_(view.fetcher()),
      object_(std::move(object)),
      end_(offset + size),
      offset_(offset),
      on_replacement_(disk_cache_.before_replacement(object_, [this] { save_cached_bytes(); })) {}

Result<> ObjectDownload::read(std::span<char> out, const Cancel& cancel) {
  if (!read_saved(out)) {
    const Result<std::uint64_t> count = view_.read(object_, offset_, out, cancel);
    // The disk cache may have replaced the object between the two calls.
    if (!count && !read_saved(out)) {
      return std::unexpected(count.error());
    }
  }
  offset_ += out.size();
  return {};
}

Result<> ObjectDownload::fetch_rest(const Cancel& cancel) {
  const ChunkRange remaining = remaining_chunks();
  if (object_.is_small() || disk_cache_.contains(object_, remaining)) {
    return {};
  }
  const auto fetch = [&](std::size_t index) {
    const std::uint64_t skipped = index * kChunksPerFetch;
    const ChunkRange part{.first = remaining.first + skipped,
                          .count = std::min(kChunksPerFetch, remaining.count - skipped)};
    return fetcher_.fetch(object_, part, {.allow_overflow = true, .wait_for_others = true}, cancel)
        .transform([](Fetcher::FetchStatus) {});
  };
  Result<> fetched = parallel_for(divide_up(remaining.count, kChunksPerFetch), kMaxConcurrentFetches, fetch);
  if (failed_as(fetched, ErrorKind::stale)) {
    expire_listing_of(view_, object_.key);
  }
  return fetched;
}

ChunkRange ObjectDownload::remaining_chunks() const {
  const std::uint64_t offset = offset_;
  const std::uint64_t first = offset / kChunkBytes;
  return {.first = first, .count = offset < end_ ? divide_up(end_, kChunkBytes) - first : 0};
}

/// Runs on the thread that replaces the object.
void ObjectDownload::save_cached_bytes() {
  const ChunkRange remaining = remaining_chunks();
  const MutexLock lock(mutex_);
  for (std::uint64_t chunk = remaining.first; chunk < remaining.first + remaining.count; ++chunk) {
    std::optional<DiskCache::ChunkLocation> location = disk_cache_.locate(object_, chunk);
    if (!location || !std::ranges::contains(location->principals, fetcher_.principal())) {
      continue;
    }
    if (!object_.is_small()) {
      saved_chunks_.insert_or_assign(chunk, *std::move(location));
    } else if (std::string bytes(object_.size, '\0'); read_chunk_at(*location, object_.size, 0, bytes)) {
      saved_bytes_ = std::move(bytes);
    }
  }
}

bool ObjectDownload::read_saved(std::span<char> out) {
  const std::uint64_t chunk = offset_ / kChunkBytes;
  MutexLock lock(mutex_);
  if (!saved_bytes_.empty()) {
    saved_bytes_.copy(out.data(), out.size(), offset_);
    return true;
  }
  const auto saved = saved_chunks_.find(chunk);
  if (saved == saved_chunks_.end()) {
    return false;
  }
  const DiskCache::ChunkLocation location = saved->second;
  lock.unlock();
  return read_chunk_at(location, object_.bytes_in(chunk), offset_ % kChunkBytes, out).has_value();
}

}  // namespace feedline::objects
