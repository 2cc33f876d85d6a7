#include "cache/objects/download.h"

#include "base/thread_group.h"

namespace feedline::objects {
namespace {

/// The client waits for all of them, so several short requests are better than one long one.
constexpr std::uint64_t kChunksPerFetch = 2;
constexpr std::size_t kFetchesAtOnce = 4;

Result<> read_located(const Store::Located& located, std::uint64_t size, std::uint64_t offset,
                      std::span<char> out) {
  return read_checked(
      {.file = *located.file, .position = located.position, .size = size, .checksums = located.checksums},
      offset, out);
}

}  // namespace

Download::Download(View& view, Object object, std::uint64_t offset, std::uint64_t size)
    : view_(view),
      object_(std::move(object)),
      end_(offset + size),
      offset_(offset),
      watch_(view.cache().store().before_replacement(object_, [this] { save(); })) {}

Result<> Download::read(std::span<char> out, const Cancel& cancel) {
  if (!read_saved(out)) {
    const Result<std::uint64_t> count = view_.read(object_, offset_, out, cancel);
    // The store may have replaced the object between the two calls.
    if (!count && !read_saved(out)) {
      return std::unexpected(count.error());
    }
  }
  offset_ += out.size();
  return {};
}

Result<> Download::fetch_rest(const Cancel& cancel) {
  const Run run = rest();
  if (object_.is_small() || view_.cache().store().holds(object_, run)) {
    return {};
  }
  const auto fetch = [&](std::size_t index) {
    const std::uint64_t passed = index * kChunksPerFetch;
    const Run part{.first = run.first + passed, .count = std::min(kChunksPerFetch, run.count - passed)};
    return view_.fetcher()
        .fetch(object_, part, {.may_pass = true, .see_through = true}, cancel)
        .transform([](Fetcher::Outcome) {});
  };
  Result<> fetched = side_by_side(divide_up(run.count, kChunksPerFetch), kFetchesAtOnce, fetch);
  if (!fetched && fetched.error().kind == ErrorKind::stale) {
    view_.cache().listings().expire(view_.origin(), parent_prefix(object_.key), ListingCache::Reach::folder);
  }
  return fetched;
}

Run Download::rest() const {
  const std::uint64_t offset = offset_;
  const std::uint64_t first = offset / kChunkBytes;
  return {.first = first, .count = offset < end_ ? divide_up(end_, kChunkBytes) - first : 0};
}

/// Runs on the thread that replaces the object.
void Download::save() {
  const Run run = rest();
  const MutexLock lock(mutex_);
  for (std::uint64_t chunk = run.first; chunk < run.first + run.count; ++chunk) {
    std::optional<Store::Located> located = view_.cache().store().locate(object_, chunk);
    if (!located || !std::ranges::contains(located->readers, view_.fetcher().reader())) {
      continue;
    }
    if (!object_.is_small()) {
      saved_chunks_.insert_or_assign(chunk, *std::move(located));
    } else if (std::string bytes(object_.size, '\0'); read_located(*located, object_.size, 0, bytes)) {
      saved_bytes_ = std::move(bytes);
    }
  }
}

bool Download::read_saved(std::span<char> out) {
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
  const Store::Located located = saved->second;
  lock.unlock();
  return read_located(located, object_.bytes_in(chunk), offset_ % kChunkBytes, out).has_value();
}

}  // namespace feedline::objects
