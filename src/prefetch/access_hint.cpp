// The part of AccessHint that keeps its entries, and follows the job.
#include "prefetch/access_hint.h"

#include "crypto/hash.h"
#include "prefetch/model_shards.h"

namespace feedline {
namespace {

/// These bound the memory of one hint, and of all together.
constexpr std::size_t kMaxEntriesOfHint = 32'768;
constexpr std::size_t kMaxEntriesOfMachine = 262'144;

}  // namespace

AccessHint::AccessHint(Context context, Kind kind, std::atomic<std::size_t>& active_hints)
    : context_(std::move(context)), kind_(kind), active_hints_(active_hints) {}

void AccessHint::add(std::vector<HintedRead> reads) {
  const std::size_t limit = std::min(kMaxEntriesOfHint, kMaxEntriesOfMachine / (active_hints_ + 1));
  const MutexLock lock(mutex_);
  for (HintedRead& read : reads) {
    const auto entry = std::make_shared<Entry>();
    entry->key_hash = hash64(context_.root + read.path);
    entry->unfinished_parts = std::make_shared<std::size_t>(1);
    entry->read = std::move(read);
    if (is_closed_ || entries_.size() >= limit || entry->read.position < passed_) {
      finish(*entry);
      continue;
    }
    std::string_view common = common_folder_ ? *common_folder_ : parent_prefix(entry->read.path);
    while (!entry->read.path.starts_with(common)) {
      common = parent_prefix(common);
    }
    common_folder_ = std::string(common);
    insert(entry);
    unresolved_.insert(entry);
  }
  start_lookups();
}

void AccessHint::pass(std::uint64_t position) {
  const MutexLock lock(mutex_);
  pass_locked(position);
  start_fetches();
}

AccessHint::Coverage AccessHint::record_read(const Object& object, ByteRange range) {
  if (object.origin != context_.origin) {
    return Coverage::none;
  }
  const std::uint64_t key_hash = hash64(object.key);
  const MutexLock lock(mutex_);
  const auto of_object = entries_by_key_.find(key_hash);
  if (of_object == entries_by_key_.end()) {
    return large_files_.contains(key_hash) ? Coverage::all_reads : Coverage::none;
  }
  unread_fetches_ = 0;
  const auto found = std::ranges::find_if(
      of_object->second, [&](const EntryPtr& entry) { return entry->read.range.overlap(range).length > 0; });
  if (found != of_object->second.end()) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `drop` erases the original.
    const EntryPtr entry = *found;
    const ByteRange wanted = entry->read.range.overlap({.length = object.size});
    entry->bytes_read += wanted.overlap(range).length;
    // The job may read a range twice, once to get it into the page cache. Reads of weights bypass that cache.
    if (entry->bytes_read >= wanted.length && (kind_ != Kind::ranges || !is_weights(object.name()))) {
      drop(entry);
    }
    infer_position(entry->read.position);
    start_fetches();
  }
  return kind_ == Kind::ranges ? Coverage::all_reads : Coverage::file;
}

AccessHint::Progress AccessHint::take_progress(std::size_t max_tokens) {
  const MutexLock lock(mutex_);
  const auto end =
      finished_tokens_.begin() + static_cast<std::ptrdiff_t>(std::min(max_tokens, finished_tokens_.size()));
  Progress progress{.waiting = unresolved_.size() + resolved_.size(),
                    .tokens = {finished_tokens_.begin(), end}};
  finished_tokens_.erase(finished_tokens_.begin(), end);
  return progress;
}

std::optional<std::uint64_t> AccessHint::first_position() {
  const MutexLock lock(mutex_);
  return entries_.empty() ? std::nullopt : std::optional((*entries_.begin())->read.position);
}

void AccessHint::close() {
  const MutexLock lock(mutex_);
  is_closed_ = true;
  while (!entries_.empty()) {
    drop(EntryPtr(*entries_.begin()));
  }
}

void AccessHint::insert(const EntryPtr& entry) {
  active_hints_ += entries_.empty() ? 1 : 0;
  entry->number = next_number_++;
  entries_.insert(entry);
  entries_by_key_[entry->key_hash].insert(entry);
}

void AccessHint::drop(const EntryPtr& entry) {
  finish(*entry);
  unresolved_.erase(entry);
  resolved_.erase(entry);
  const auto of_object = entries_by_key_.find(entry->key_hash);
  of_object->second.erase(entry);
  if (of_object->second.empty()) {
    entries_by_key_.erase(of_object);
  }
  if (std::exchange(entry->stage, Stage::dropped) == Stage::in_window) {
    window_bytes_ -= entry->read.range.length;
    buffered_bytes_ -= entry->buffered_bytes;
  }
  entry->pieces.clear();
  entry->announcement.reset();
  entries_.erase(entry);
  active_hints_ -= entries_.empty() ? 1 : 0;
}

void AccessHint::finish(Entry& entry) {
  const std::shared_ptr<std::size_t> parts = std::move(entry.unfinished_parts);
  if (parts && --*parts == 0 && entry.read.token != 0 && finished_tokens_.size() < kMaxEntriesOfHint) {
    finished_tokens_.push_back(entry.read.token);
  }
}

void AccessHint::pass_locked(std::uint64_t position) {
  passed_ = std::max(passed_, position);
  while (!entries_.empty() && (*entries_.begin())->read.position < passed_) {
    const EntryPtr entry = *entries_.begin();
    unread_fetches_ += entry->was_fetched && entry->bytes_read == 0 ? 1 : 0;
    drop(entry);
  }
}

/// Reads that the kernel serves by itself are never seen, and another job may read the same objects in
/// another order. So the job is taken to be at the lowest of the last few positions that were read.
void AccessHint::infer_position(std::uint64_t position_read) {
  recent_positions_.at(reads_seen_++ % kRecentReads) = position_read;
  if (kind_ == Kind::list) {
    pass_locked(std::ranges::min(recent_positions_));
  }
}

}  // namespace feedline
