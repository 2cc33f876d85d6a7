#include "cache/prefetch.h"

#include <deque>
#include <set>

namespace feedline {
namespace {

/// Enough for a loader with many workers and large batches, which reads at several places at once.
constexpr std::size_t kMaxFilesAhead = 8192;
constexpr std::uint64_t kMaxBytesAhead = kGiB;

/// Of a larger file, the rest follows by read-ahead.
constexpr std::uint64_t kMaxChunksOfFile = kGroupChunks;

/// Long enough for a validation run or a checkpoint.
constexpr Duration kReaderIdleLimit = 1h;

class Window {
 public:
  Window(View& view, std::span<const std::string> paths, const Cancel& cancel)
      : view_(view),
        paths_(paths),
        cancel_(cancel),
        order_(std::make_shared<Announcement>(view.origin(), view.root(), paths)) {
    view_.cache().announcements().add(order_);
  }
  Window(Window&&) = delete;
  ~Window() {
    while (!ahead_.empty()) {
      drop_first();
    }
  }

  Result<> run() {
    for (std::size_t place = 0; place < paths_.size() && !cancel_now_and_then(); ++place) {
      list_folders_until(std::min(place + kMaxFilesAhead, paths_.size()));
      if (const std::optional<Object> object =
              order_->is_behind(place) ? std::nullopt : find(paths_[place])) {
        const auto file = std::make_shared<File>(place, *object, object->bytes_in(0, kMaxChunksOfFile));
        if (!advance_until([&] { return has_room_for(*file); }) || !start(file)) {
          break;
        }
      } else if (!advance_until([&] { return place - ahead_.front()->place < kMaxFilesAhead; })) {
        break;
      }
    }
    advance_until([] { return false; });
    return cancel_() ? cancelled() : Result<>();
  }

 private:
  struct File {
    std::size_t place;
    Object object;
    std::uint64_t bytes;
    std::atomic<bool> takes_memory = true;
  };

  /// Asking costs a system call.
  bool cancel_now_and_then() {
    const Instant now = SteadyClock::now();
    return now - asked_ > kCancelPoll && (asked_ = now, cancel_());
  }

  /// Side by side, so that the first lookup in each doesn't wait for a round trip of its own.
  void list_folders_until(std::size_t end) {
    for (; listed_until_ < end; ++listed_until_) {
      const std::string_view folder = parent_prefix(paths_[listed_until_]);
      if (folders_.insert(folder).second) {
        std::ignore = view_.scheduler().try_submit(
            Priority::declared, 1, [&view = view_, prefix = view_.root() + std::string(folder)] {
              view.catalog().list_ahead(prefix);
            });
      }
    }
  }

  std::optional<Object> find(const std::string& path) {
    const std::string_view folder = parent_prefix(path);
    const std::string prefix = view_.root() + std::string(folder);
    const std::optional<Entry> entry =
        view_.catalog().look_up(prefix, path.substr(folder.size()), cancel_).value_or({}).entry;
    return entry && entry->kind == Kind::file && entry->size > 0
               ? std::optional(object_for(view_.origin(), prefix, *entry))
               : std::nullopt;
  }

  bool has_room_for(const File& file) {
    // A quarter is left for read-ahead.
    const std::uint64_t memory =
        view_.cache().passing().unread_limit() / 4 * 3 / view_.cache().announcements().count();
    return file.place - ahead_.front()->place < kMaxFilesAhead &&
           bytes_ahead_ + file.bytes <= kMaxBytesAhead && *in_memory_ + file.bytes <= memory;
  }

  /// Lets the reader move the window on until `done`, or until it is empty. Returns false if the reader has
  /// gone.
  bool advance_until(const std::function<bool()>& done) {
    bool has_gone = false;
    while (!ahead_.empty() && !has_gone && (order_->is_behind(ahead_.front()->place) || !done())) {
      // Memory also comes free when a file turns out to fit the store.
      const Cancel stop = [&] { return (has_gone = cancel_()) || done(); };
      if (order_->wait_until_behind(ahead_.front()->place, kReaderIdleLimit, stop)) {
        drop_first();
      } else {
        has_gone = has_gone || !done();
      }
    }
    return !has_gone;
  }

  bool start(const std::shared_ptr<File>& file) {
    ahead_.push_back(file);
    bytes_ahead_ += file->bytes;
    *in_memory_ += file->bytes;
    auto job = [&view = view_, file, in_memory = in_memory_, order = std::weak_ptr(order_)] {
      const Fetcher::Terms terms{.claim = {.spared = keys_under(view.origin(), view.root())},
                                 .may_pass = true};
      const std::shared_ptr<Announcement> reader = order.lock();
      const bool is_wanted = reader && !reader->is_behind(file->place);
      const bool has_passed =
          is_wanted && view.fetcher().fetch(file->object, {.count = kMaxChunksOfFile}, terms,
                                            view.scheduler().stopping()) == Fetcher::Outcome::no_room;
      if (!has_passed && file->takes_memory.exchange(false)) {
        *in_memory -= file->bytes;
      } else if (has_passed && !file->takes_memory) {
        view.fetcher().let_go(file->object, kMaxChunksOfFile);
      }
    };
    if (view_.fetcher().has_all_of(file->object) && file->takes_memory.exchange(false)) {
      *in_memory_ -= file->bytes;
      return true;
    }
    return view_.scheduler().submit(Priority::declared, weight_of(file->bytes), std::move(job), cancel_);
  }

  void drop_first() {
    const std::shared_ptr<File> file = std::move(ahead_.front());
    ahead_.pop_front();
    bytes_ahead_ -= file->bytes;
    if (file->takes_memory.exchange(false)) {
      *in_memory_ -= file->bytes;
      view_.fetcher().let_go(file->object, kMaxChunksOfFile);
    }
  }

  View& view_;
  const std::span<const std::string> paths_;
  const Cancel& cancel_;
  const std::shared_ptr<Announcement> order_;
  Instant asked_;
  std::set<std::string_view> folders_;
  std::size_t listed_until_ = 0;
  std::deque<std::shared_ptr<File>> ahead_;
  std::uint64_t bytes_ahead_ = 0;
  const std::shared_ptr<std::atomic<std::uint64_t>> in_memory_ =
      std::make_shared<std::atomic<std::uint64_t>>();
};

}  // namespace

Result<> prefetch(View& view, std::span<const std::string> paths, const Cancel& cancel) {
  if (paths.size() > kMaxPrefetchedPaths) {
    return fail(ErrorKind::too_large, "the list has more than the limit of {} paths. Give it in parts",
                kMaxPrefetchedPaths);
  }
  return Window(view, paths, cancel).run();
}

}  // namespace feedline
