#include "prefetch/hint_prefetcher.h"

#include <deque>
#include <set>

namespace feedline {
namespace {

constexpr std::size_t kMaxPrefetchedPaths = 200'000;

/// The window: enough for a loader with many workers and large batches, which reads at several positions at
/// once.
constexpr std::size_t kMaxFilesAhead = 8192;
constexpr std::uint64_t kMaxBytesAhead = kGiB;

/// The rest of a larger file is left to readahead.
constexpr std::uint64_t kMaxChunksOfFile = kChunksPerGroup;

/// Long enough for a validation run or a checkpoint.
constexpr Duration kReaderIdleTimeout = 1h;

class HintPrefetcher {
 public:
  HintPrefetcher(const HintContext& context, std::span<const std::string> paths, const Cancel& cancel)
      : context_(context),
        paths_(paths),
        cancel_(cancel),
        hint_(std::make_shared<AccessHint>(context.origin, context.root, paths, context.clock)) {
    context_.hints.add(hint_);
  }
  HintPrefetcher(HintPrefetcher&&) = delete;
  ~HintPrefetcher() {
    while (!window_.empty()) {
      drop_first();
    }
  }

  Result<> run() {
    for (std::size_t position = 0; position < paths_.size() && !poll_cancel(); ++position) {
      list_folders_until(std::min(position + kMaxFilesAhead, paths_.size()));
      if (const auto object = hint_->is_passed(position) ? std::nullopt : find(paths_[position])) {
        const auto file =
            std::make_shared<HintedFile>(position, *object, object->bytes_in(0, kMaxChunksOfFile));
        if (!advance_until([&] { return has_room_for(*file); }) || !start(file)) {
          break;
        }
      } else if (!advance_until([&] { return position - window_.front()->position < kMaxFilesAhead; })) {
        break;
      }
    }
    advance_until([] { return false; });
    return cancel_() ? cancelled() : Result<>();
  }

 private:
  struct HintedFile {
    std::size_t position;
    Object object;
    std::uint64_t bytes;
    std::atomic<bool> takes_memory = true;  // Its bytes are counted in overflow_bytes_.
  };

  /// Polls `cancel_` only at intervals, since each poll costs a system call.
  bool poll_cancel() {
    const Instant now = SteadyClock::now();
    return now - cancel_polled_at_ > kCancelPoll && (cancel_polled_at_ = now, cancel_());
  }

  /// Lists the folders concurrently, so that the first lookup in each doesn't wait for a round trip of its
  /// own.
  void list_folders_until(std::size_t end) {
    for (; listed_until_ < end; ++listed_until_) {
      const std::string_view folder = parent_prefix(paths_[listed_until_]);
      if (listed_folders_.insert(folder).second) {
        const std::string prefix = context_.root + std::string(folder);
        const auto job = [&catalog = context_.catalog, prefix] { catalog.prefetch_listing(prefix); };
        std::ignore = context_.scheduler.try_submit(Priority::requested, 1, job);
      }
    }
  }

  std::optional<Object> find(const std::string& path) {
    const std::string_view folder = parent_prefix(path);
    const std::string prefix = context_.root + std::string(folder);
    const std::optional<ListingEntry> entry =
        context_.catalog.look_up(prefix, path.substr(folder.size()), cancel_).value_or({}).entry;
    return entry && entry->kind == EntryKind::file && entry->size > 0
               ? std::optional(object_for(context_.origin, prefix, *entry))
               : std::nullopt;
  }

  bool has_room_for(const HintedFile& file) {
    // A quarter of the memory is left for the endpoint's and the peers' fetches.
    const std::uint64_t memory = context_.overflow_bytes / 4 * 3 / context_.hints.count();
    return file.position - window_.front()->position < kMaxFilesAhead &&
           window_bytes_ + file.bytes <= kMaxBytesAhead && *overflow_bytes_ + file.bytes <= memory;
  }

  /// Drops files from the window as the reader passes them, until `is_ready` or until the window is empty.
  /// Returns false if cancelled, or if the reader has been idle for too long.
  bool advance_until(const std::function<bool()>& is_ready) {
    bool has_stopped = false;
    while (!window_.empty() && !has_stopped && (hint_->is_passed(window_.front()->position) || !is_ready())) {
      // Memory also becomes free when a file turns out to fit the disk cache.
      const Cancel stop = [&] { return (has_stopped = cancel_()) || is_ready(); };
      if (hint_->wait_until_passed(window_.front()->position, kReaderIdleTimeout, stop)) {
        drop_first();
      } else {
        has_stopped = has_stopped || !is_ready();
      }
    }
    return !has_stopped;
  }

  /// Adds a file to the window, and has it fetched. Returns false if cancelled.
  bool start(const std::shared_ptr<HintedFile>& file) {
    window_.push_back(file);
    window_bytes_ += file->bytes;
    *overflow_bytes_ += file->bytes;
    auto job = [context = context_, file, overflow_bytes = overflow_bytes_,
                weak_hint = std::weak_ptr(hint_)] {
      const Fetcher::FetchOptions options{
          .admission = {.protected_prefix = record_prefix_of_folder(context.origin, context.root)},
          .allow_overflow = true,
          .is_for_reader = true};
      const std::shared_ptr<AccessHint> hint = weak_hint.lock();
      const bool is_wanted = hint && !hint->is_passed(file->position);
      const bool has_overflowed =
          is_wanted &&
          context.fetcher
                  .fetch(file->object, {.count = kMaxChunksOfFile}, options, context.scheduler.stopping())
                  .value_or(Fetcher::FetchStatus::cached) != Fetcher::FetchStatus::cached;
      if (!has_overflowed && file->takes_memory.exchange(false)) {
        *overflow_bytes -= file->bytes;
      } else if (has_overflowed && !file->takes_memory) {
        context.fetcher.release_overflow(file->object, kMaxChunksOfFile);
      }
    };
    if (context_.fetcher.is_fully_cached(file->object) && file->takes_memory.exchange(false)) {
      *overflow_bytes_ -= file->bytes;
      return true;
    }
    return context_.fetcher.scheduler_for(file->object, 0)
        .submit(Priority::requested, request_weight(file->bytes), std::move(job), cancel_);
  }

  void drop_first() {
    const std::shared_ptr<HintedFile> file = std::move(window_.front());
    window_.pop_front();
    window_bytes_ -= file->bytes;
    if (file->takes_memory.exchange(false)) {
      *overflow_bytes_ -= file->bytes;
      context_.fetcher.release_overflow(file->object, kMaxChunksOfFile);
    }
  }

  const HintContext context_;
  const std::span<const std::string> paths_;
  const Cancel& cancel_;
  const std::shared_ptr<AccessHint> hint_;
  Instant cancel_polled_at_;
  std::set<std::string_view> listed_folders_;
  std::size_t listed_until_ = 0;
  std::deque<std::shared_ptr<HintedFile>> window_;
  std::uint64_t window_bytes_ = 0;
  // The window's bytes that are in the overflow cache, or may end up there. Jobs share it, and may outlive
  // this object.
  const std::shared_ptr<std::atomic<std::uint64_t>> overflow_bytes_ =
      std::make_shared<std::atomic<std::uint64_t>>();
};

}  // namespace

Result<> prefetch_in_order(const HintContext& context, std::span<const std::string> paths,
                           const Cancel& cancel) {
  if (paths.size() > kMaxPrefetchedPaths) {
    return fail(ErrorKind::too_large, "the list has more than the limit of {} paths. Give it in parts",
                kMaxPrefetchedPaths);
  }
  return HintPrefetcher(context, paths, cancel).run();
}

}  // namespace feedline
