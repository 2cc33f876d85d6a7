// The part of AccessHint that looks its reads up, and fetches them.
#include "crypto/hash.h"
#include "prefetch/access_hint.h"

namespace feedline {
namespace {

/// The most that one hint fetches ahead, also into a cache with room.
constexpr std::uint64_t kMaxWindowBytes = kGiB;

/// A range is widened to whole chunks for the disk cache in this many requests at a time. That fills the
/// cache, and leaves the link to the bytes that the job needs.
constexpr std::size_t kMaxChunkFills = 4;

/// If the job passes this many fetches in a row without a read, the kernel's page cache has its files.
/// Fetching then pauses until the next read.
constexpr std::size_t kMaxUnreadFetches = 256;

/// A set of hashes starts anew at this size.
constexpr std::size_t kMaxRememberedHashes = 16'384;

bool remember(std::unordered_set<std::uint64_t>& hashes, std::uint64_t hash) {
  if (hashes.size() >= kMaxRememberedHashes) {
    hashes.clear();
  }
  return hashes.insert(hash).second;
}

}  // namespace

/// A lookup makes no request itself, so it has no weight. It may wait for a listing, so many run at once.
void AccessHint::start_lookups() {
  const std::size_t wanted =
      std::min(lookup_jobs_ + unresolved_.size(), context_.catalog.max_concurrent_listings());
  while (lookup_jobs_ < wanted &&
         context_.scheduler.try_submit(
             Priority::reader, 0, [self = shared_from_this()] { self->run_lookups(); })) {
    ++lookup_jobs_;
  }
}

void AccessHint::run_lookups() {
  MutexLock lock(mutex_);
  while (!unresolved_.empty()) {
    const EntryPtr entry = unresolved_.extract(unresolved_.begin()).value();
    const std::string path = entry->read.path;
    std::vector<std::string> new_folders;
    for (std::string_view folder = parent_prefix(path);
         !folder.empty() && remember(known_folders_, hash64(folder)); folder = parent_prefix(folder)) {
      new_folders.emplace_back(folder.substr(0, folder.size() - 1));
    }
    lock.unlock();
    const std::optional<Object> object = look_up(path);
    // The kernel looks up each folder of a path too.
    for (const std::string& folder : new_folders) {
      const std::string_view parent = parent_prefix(folder);
      std::ignore = context_.catalog.look_up(context_.root + std::string(parent),
                                             folder.substr(parent.size()), context_.scheduler.stopping());
    }
    auto announcement = object ? context_.fetcher.resources().disk_cache.announce(*object) : nullptr;
    const bool is_cached = object && context_.fetcher.is_fully_cached(*object);
    lock.lock();
    if (entry->stage == Stage::dropped) {
      continue;
    }
    if (object) {
      entry->announcement = std::move(announcement);
      resolve(entry, *object, is_cached);
    } else {
      drop(entry);
    }
    start_fetches();
  }
  --lookup_jobs_;
}

/// A path that is missing or can't be looked up gives nothing. The job will meet the error itself.
std::optional<Object> AccessHint::look_up(const std::string& path) {
  if (path.ends_with('/')) {
    std::ignore = context_.catalog.list(context_.root + path, context_.scheduler.stopping());
    return std::nullopt;
  }
  const std::string_view folder = parent_prefix(path);
  const std::string prefix = context_.root + std::string(folder);
  const std::optional<ListingEntry> found =
      context_.catalog.look_up(prefix, path.substr(folder.size()), context_.scheduler.stopping())
          .value_or({})
          .entry;
  return found && found->kind != EntryKind::folder
             ? std::optional(object_for(context_.origin, prefix, *found))
             : std::nullopt;
}

/// Splits the entry's range at the borders of chunk groups.
void AccessHint::resolve(const EntryPtr& entry, const Object& object, bool is_cached) {
  if (kind_ == Kind::ranges && !object.is_small()) {
    remember(large_files_, entry->key_hash);
  }
  ByteRange rest = entry->read.range.overlap({.offset = entry->read.range.offset, .length = kMaxWindowBytes})
                       .overlap({.length = object.size});
  if (rest.length == 0) {
    drop(entry);
    return;
  }
  if (is_cached) {
    finish(*entry);
    return;
  }
  entry->object = std::make_shared<const Object>(object);
  entry->stage = Stage::resolved;
  for (EntryPtr part = entry;;) {
    constexpr std::uint64_t kGroupBytes = kChunksPerGroup * kChunkBytes;
    const std::uint64_t length = std::min(rest.length, kGroupBytes - (rest.offset % kGroupBytes));
    part->read.range = {.offset = rest.offset, .length = length};
    resolved_.insert(part);
    rest = {.offset = rest.offset + length, .length = rest.length - length};
    if (rest.length == 0) {
      return;
    }
    part = std::make_shared<Entry>(*entry);
    part->bytes_read = 0;
    ++*part->unfinished_parts;
    insert(part);
  }
}

void AccessHint::start_fetches() {
  while (!resolved_.empty() && has_room_for(**resolved_.begin())) {
    const EntryPtr entry = *resolved_.begin();
    const ByteRange range = entry->read.range;
    // If the queue is full, one of its jobs or the job's next call comes back here.
    if (!context_.fetcher.scheduler_for(*entry->object, range.chunks().first)
             .try_submit(Priority::requested, request_weight(range.length),
                         [self = shared_from_this(), entry] { self->run_fetch(entry); })) {
      return;
    }
    resolved_.erase(resolved_.begin());
    entry->stage = Stage::in_window;
    entry->buffered_bytes = range.length;
    buffered_bytes_ += range.length;
    window_bytes_ += range.length;
    furthest_fetch_ = std::max(furthest_fetch_, entry->read.position);
  }
}

bool AccessHint::has_room_for(const Entry& entry) const {
  if (unread_fetches_ >= kMaxUnreadFetches && entry.read.token == 0) {
    return false;
  }
  const FetchResources& shared = context_.fetcher.resources();
  std::uint64_t share = shared.hinted.limit(shared.may_spill()) / std::max<std::size_t>(active_hints_, 1);
  // A read that was announced late may exceed the share, since what fills the window is needed after it.
  share += entry.read.position < furthest_fetch_ ? share / 3 : 0;
  const std::uint64_t length = entry.read.range.length;
  return window_bytes_ + length <= kMaxWindowBytes &&
         (buffered_bytes_ == 0 || buffered_bytes_ + length <= share);
}

void AccessHint::run_fetch(const EntryPtr& entry) {
  MutexLock lock(mutex_);
  if (entry->stage == Stage::dropped) {
    start_fetches();
    return;
  }
  const std::shared_ptr<const Object> object = entry->object;
  const ByteRange range = entry->read.range;
  const Fetcher::HintedFetchOptions options{
      .admission = {.protected_prefix = record_prefix_of_folder(context_.origin,
                                                                context_.root + common_folder_.value_or(""))},
      .may_fill_chunks = !object->is_whole_chunks(range) && chunk_fills_ < kMaxChunkFills};
  chunk_fills_ += options.may_fill_chunks ? 1 : 0;
  lock.unlock();
  // The job will meet an error itself, and report it.
  Fetcher::Pieces pieces =
      context_.fetcher.fetch_hinted(*object, range, options, context_.scheduler.stopping()).value_or({});
  lock.lock();
  chunk_fills_ -= options.may_fill_chunks ? 1 : 0;
  if (entry->stage != Stage::dropped) {
    entry->was_fetched = true;
    entry->pieces = std::move(pieces);
    if (entry->pieces.empty()) {
      buffered_bytes_ -= std::exchange(entry->buffered_bytes, 0);
    }
    finish(*entry);
  }
  start_fetches();
}

}  // namespace feedline
