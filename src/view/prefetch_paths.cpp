#include "view/prefetch_paths.h"

#include <deque>
#include <set>

namespace feedline {
namespace {

/// Enough for a loader with many workers and large batches, which reads at several places at once.
constexpr std::size_t kMaxFilesAhead = 8192;
constexpr std::uint64_t kMaxBytesAhead = kGiB;

/// Of a larger file, the rest follows by read-ahead.
constexpr std::uint64_t kMaxChunksOfFile = kChunksPerGroup;

/// Long enough for a validation run or a checkpoint.
constexpr Duration kReaderIdleTimeout = 1h;

class HintPrefetcher {
 public:
  HintPrefetcher(View& view, std::span<const std::string> paths, const Cancel& cancel)
      : view_(view),
        paths_(paths),
        cancel_(cancel),
        hint_(std::make_shared<AccessHint>(view.origin(), view.root(), paths)) {
    view_.cache().access_hints().add(hint_);
  }
  HintPrefetcher(HintPrefetcher&&) = delete;
  ~HintPrefetcher() {
    while (!ahead_.empty()) {
      drop_first();
    }
  }

  Result<> run() {
    for (std::size_t position = 0; position < paths_.size() && !poll_cancel(); ++position) {
      list_folders_until(std::min(position + kMaxFilesAhead, paths_.size()));
      if (const std::optional<Object> object =
              hint_->is_passed(position) ? std::nullopt : find(paths_[position])) {
        const auto file =
            std::make_shared<HintedFile>(position, *object, object->bytes_in(0, kMaxChunksOfFile));
        if (!advance_until([&] { return has_room_for(*file); }) || !start(file)) {
          break;
        }
      } else if (!advance_until([&] { return position - ahead_.front()->position < kMaxFilesAhead; })) {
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
    std::atomic<bool> takes_memory = true;
  };

  /// Asking costs a system call.
  bool poll_cancel() {
    const Instant now = SteadyClock::now();
    return now - cancel_polled_at_ > kCancelPoll && (cancel_polled_at_ = now, cancel_());
  }

  /// Side by side, so that the first lookup in each doesn't wait for a round trip of its own.
  void list_folders_until(std::size_t end) {
    for (; listed_until_ < end; ++listed_until_) {
      const std::string_view folder = parent_prefix(paths_[listed_until_]);
      if (folders_.insert(folder).second) {
        std::ignore = view_.scheduler().try_submit(
            Priority::requested, 1, [&view = view_, prefix = view_.root() + std::string(folder)] {
              view.catalog().prefetch_listing(prefix);
            });
      }
    }
  }

  std::optional<Object> find(const std::string& path) {
    const std::string_view folder = parent_prefix(path);
    const std::string prefix = view_.root() + std::string(folder);
    const std::optional<ListingEntry> entry =
        view_.catalog().look_up(prefix, path.substr(folder.size()), cancel_).value_or({}).entry;
    return entry && entry->kind == EntryKind::file && entry->size > 0
               ? std::optional(object_for(view_.origin(), prefix, *entry))
               : std::nullopt;
  }

  bool has_room_for(const HintedFile& file) {
    // A quarter is left for read-ahead.
    const std::uint64_t memory =
        view_.cache().overflow().unread_limit() / 4 * 3 / view_.cache().access_hints().count();
    return file.position - ahead_.front()->position < kMaxFilesAhead &&
           bytes_ahead_ + file.bytes <= kMaxBytesAhead && *in_memory_ + file.bytes <= memory;
  }

  /// Lets the reader move the window on until `done`, or until it is empty. Returns false if the reader has
  /// gone.
  bool advance_until(const std::function<bool()>& done) {
    bool has_gone = false;
    while (!ahead_.empty() && !has_gone && (hint_->is_passed(ahead_.front()->position) || !done())) {
      // Memory also comes free when a file turns out to fit the store.
      const Cancel stop = [&] { return (has_gone = cancel_()) || done(); };
      if (hint_->wait_until_passed(ahead_.front()->position, kReaderIdleTimeout, stop)) {
        drop_first();
      } else {
        has_gone = has_gone || !done();
      }
    }
    return !has_gone;
  }

  bool start(const std::shared_ptr<HintedFile>& file) {
    ahead_.push_back(file);
    bytes_ahead_ += file->bytes;
    *in_memory_ += file->bytes;
    auto job = [&view = view_, file, in_memory = in_memory_, order = std::weak_ptr(hint_)] {
      const Fetcher::FetchOptions options{
          .admission = {.protected_prefix = record_prefix_of_folder(view.origin(), view.root())},
          .allow_overflow = true};
      const std::shared_ptr<AccessHint> reader = order.lock();
      const bool is_wanted = reader && !reader->is_passed(file->position);
      const bool has_overflowed =
          is_wanted && view.fetcher().fetch(file->object, {.count = kMaxChunksOfFile}, options,
                                            view.scheduler().stopping()) == Fetcher::FetchStatus::no_room;
      if (!has_overflowed && file->takes_memory.exchange(false)) {
        *in_memory -= file->bytes;
      } else if (has_overflowed && !file->takes_memory) {
        view.fetcher().release_overflow(file->object, kMaxChunksOfFile);
      }
    };
    if (view_.fetcher().is_fully_cached(file->object) && file->takes_memory.exchange(false)) {
      *in_memory_ -= file->bytes;
      return true;
    }
    return view_.scheduler().submit(Priority::requested, request_weight(file->bytes), std::move(job),
                                    cancel_);
  }

  void drop_first() {
    const std::shared_ptr<HintedFile> file = std::move(ahead_.front());
    ahead_.pop_front();
    bytes_ahead_ -= file->bytes;
    if (file->takes_memory.exchange(false)) {
      *in_memory_ -= file->bytes;
      view_.fetcher().release_overflow(file->object, kMaxChunksOfFile);
    }
  }

  View& view_;
  const std::span<const std::string> paths_;
  const Cancel& cancel_;
  const std::shared_ptr<AccessHint> hint_;
  Instant cancel_polled_at_;
  std::set<std::string_view> folders_;
  std::size_t listed_until_ = 0;
  std::deque<std::shared_ptr<HintedFile>> ahead_;
  std::uint64_t bytes_ahead_ = 0;
  const std::shared_ptr<std::atomic<std::uint64_t>> in_memory_ =
      std::make_shared<std::atomic<std::uint64_t>>();
};

}  // namespace

Result<> prefetch_paths(View& view, std::span<const std::string> paths, const Cancel& cancel) {
  if (paths.size() > kMaxPrefetchedPaths) {
    return fail(ErrorKind::too_large, "the list has more than the limit of {} paths. Give it in parts",
                kMaxPrefetchedPaths);
  }
  return HintPrefetcher(view, paths, cancel).run();
}

}  // namespace feedline
