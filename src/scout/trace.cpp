#include "scout/trace.h"

#include <algorithm>
#include <climits>
#include <ranges>
#include <span>

namespace feedline::scout {
namespace {

/// The marks of a path itself and of its whole file use these block numbers.
constexpr std::uint64_t kPathBlock = UINT64_MAX;
constexpr std::uint64_t kAllBlocks = UINT64_MAX - 1;

/// A reader alternates between this many ranges at most, as between the tracks of a video.
constexpr std::size_t kInterleavedRanges = 4;

/// A read that starts within this distance after another continues it.
constexpr std::uint64_t kMaxSkippedBytes = 64 * 1024;

std::uint64_t hash_of_path(std::string_view path) {
  return std::hash<std::string_view>()(path);
}

/// Consecutive blocks get consecutive places in the table, so a range touches few of its pages.
std::uint32_t tag_of(std::uint64_t path_hash, std::uint64_t block) {
  return static_cast<std::uint32_t>((path_hash >> 32U) + (block >> 20U)) | (1U << 31U);
}

}  // namespace

void Trace::mark_ready(std::string_view path, std::uint64_t offset, std::uint64_t length) {
  const std::uint64_t hash = hash_of_path(path);
  mark(hash, kPathBlock);
  if (length == UINT64_MAX) {
    mark(hash, kAllBlocks);
    return;
  }
  for (std::uint64_t block = offset / kBlockBytes; block * kBlockBytes < offset + length; ++block) {
    mark(hash, block);
  }
}

bool Trace::is_wholly_ready(std::string_view path) const {
  return is_marked(hash_of_path(path), kAllBlocks);
}

void Trace::set_stop(std::int32_t site, std::uint32_t occurrence, bool stops) {
  const Stop stop{.site = site, .occurrence = occurrence};
  std::ranges::replace(stops_, stop, Stop());
  if (const auto unused = std::ranges::find(stops_, Stop()); stops && unused != stops_.end()) {
    *unused = stop;
  }
}

void Trace::begin(bool uses_stops) {
  access_count_ = 0;
  path_bytes_ = 0;
  refusals_ = 0;
  uses_stops_ = uses_stops;
  is_running_ = true;
}

bool Trace::admit(Access access, std::string_view path) {
  const std::span recorded(accesses_.data(), access_count_);
  Recorded* continued = find_continued(access, path);
  if (refusals_ > 0) {
    // A copy out of a mapping goes on over zeros, and so shows its whole range. Other addresses may have been
    // computed from those zeros.
    const bool is_same_copy = access.kind == Access::Kind::fault &&
                              recorded.back().access.site == access.site &&
                              recorded.back().access.kind == Access::Kind::fault;
    if (is_same_copy) {
      access.is_refused = is_ready(access, path) ? 2 : 1;
      record(access, path);
    }
    ++refusals_;
    return false;
  }
  const auto at_site = recorded | std::views::filter([&](const Recorded& earlier) {
                         return earlier.access.site == access.site;
                       });
  access.occurrence = static_cast<std::uint32_t>(std::ranges::distance(auto(at_site)));
  if (continued != nullptr) {
    access.occurrence = continued->access.occurrence;
  }
  if (!is_ready(access, path)) {
    access.is_refused = 1;
  } else if (uses_stops_ && std::ranges::contains(stops_, Stop{access.site, access.occurrence})) {
    access.is_refused = 2;
  } else if (continued != nullptr) {
    Access& range = continued->access;
    range.length = std::max(range.length, access.offset + access.length - range.offset);
    return true;
  }
  refusals_ = access.is_refused != 0 ? 1 : 0;
  record(access, path);
  return refusals_ == 0;
}

std::string Trace::report() const {
  std::string bytes;
  for (const auto& [access, path] : std::span(accesses_.data(), access_count_)) {
    if (refusals_ == 0 || access.is_refused != 0) {
      bytes.append(reinterpret_cast<const char*>(&access), sizeof(access)).append(path);
    }
  }
  return bytes;
}

bool Trace::is_marked(std::uint64_t path_hash, std::uint64_t block) const {
  return marks_[(path_hash + block) % marks_.size()] == tag_of(path_hash, block);
}

void Trace::mark(std::uint64_t path_hash, std::uint64_t block) {
  marks_[(path_hash + block) % marks_.size()] = tag_of(path_hash, block);
}

bool Trace::is_ready(const Access& access, std::string_view path) const {
  const std::uint64_t hash = hash_of_path(path);
  if (access.kind == Access::Kind::path) {
    return is_marked(hash, kPathBlock);
  }
  const auto blocks =
      std::views::iota(access.offset / kBlockBytes, ((access.offset + access.length - 1) / kBlockBytes) + 1);
  return is_marked(hash, kAllBlocks) ||
         std::ranges::all_of(blocks, [&](std::uint64_t block) { return is_marked(hash, block); });
}

Trace::Recorded* Trace::find_continued(const Access& access, std::string_view path) {
  for (Recorded& earlier : std::span(accesses_.data(), access_count_) | std::views::reverse |
                               std::views::take(kInterleavedRanges)) {
    const Access& range = earlier.access;
    if (range.site == access.site && range.kind == access.kind && earlier.path == path &&
        access.offset >= range.offset && access.offset <= range.offset + range.length + kMaxSkippedBytes) {
      return &earlier;
    }
  }
  return nullptr;
}

/// When the trace is full, each access replaces the last, so that a refusal is always kept.
void Trace::record(const Access& access, std::string_view path) {
  if (access_count_ == accesses_.size() || path_bytes_ + path.size() + PATH_MAX > paths_.size()) {
    path_bytes_ -= accesses_[--access_count_].path.size();
  }
  const std::string_view stored(paths_.data() + path_bytes_, path.size());
  path_bytes_ += path.copy(paths_.data() + path_bytes_, path.size());
  accesses_[access_count_] = {.access = access, .path = stored};
  accesses_[access_count_++].access.path_bytes = path.size();
}

}  // namespace feedline::scout
