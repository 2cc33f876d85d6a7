#pragma once

#include <condition_variable>

#include "base/mutex.h"
#include "cache/read/fetcher.h"
#include "cache/scheduler.h"

namespace feedline {

/// How many small requests a request for so many bytes counts as.
unsigned weight_of(std::uint64_t bytes);

/// Fetches many objects at once, as fast as the scheduler takes them. One thread feeds it.
class Sweep {
 public:
  struct Options {
    Priority priority = Priority::guess;
    Fetcher::Terms terms;
    Cancel cancel = never_cancel;

    /// If set, it takes the place of a fetch into this machine's store.
    std::function<Result<Fetcher::Outcome>(const Object& object, Run run, const Cancel& cancel)> fetch;

    /// Told of each part of an object, on any thread.
    std::function<void(const Object& object, std::uint64_t bytes, const Result<>& outcome)> on_part =
        [](const auto&...) {};
  };

  Sweep(Fetcher& fetcher, Scheduler& scheduler, Options options);
  Sweep(Sweep&&) = delete;
  ~Sweep() { wait(); }

  /// Fetches all of the object, beginning at a chunk and wrapping round. Before each request, `may_go_on`
  /// can hold it up or end it. Fails as `cancelled` if it was ended or the store is full.
  Result<> add(const Object& object, std::uint64_t start = 0, const std::function<bool()>& may_go_on = {});

  /// The same for chunks of one group, with one request.
  Result<> add_run(const Object& object, Run run) {
    return submit(std::make_shared<const Object>(object), run);
  }

  /// Waits for all that was added.
  void wait();

  [[nodiscard]] bool is_full() const { return full_; }

 private:
  Result<> submit(const std::shared_ptr<const Object>& object, Run run);
  void fetch(const Object& object, Run run);
  void leave();

  Fetcher& fetcher_;
  Scheduler& scheduler_;
  const Options options_;
  const Cancel cancel_;
  std::atomic<bool> full_ = false;

  Mutex mutex_;
  std::condition_variable idle_;
  std::uint64_t jobs_ = 0;  // Guarded by mutex_.
};

}  // namespace feedline
