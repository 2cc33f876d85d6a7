#pragma once

#include <deque>

#include "base/thread_group.h"
#include "metadata/catalog.h"
#include "prefetch/replay/recording_store.h"
#include "prefetch/replay/replay_planner.h"
#include "prefetch/replay/start_recorder.h"
#include "read/fetcher.h"

namespace feedline::replay {

/// Records the starts of the jobs that read one mount, and replays earlier ones ahead of them. A start begins
/// with the first request after a pause. Call each `record_` method before serving its request. Thread-safe.
class StartTracker {
 public:
  /// All of it must outlive the tracker.
  struct Context {
    RecordingKey key;
    RecordingStore& store;
    Catalog& catalog;
    Fetcher& fetcher;
    Scheduler& scheduler;
  };

  explicit StartTracker(Context context) : context_(std::move(context)) {}
  StartTracker(StartTracker&&) = delete;

  /// Saves the present start.
  ~StartTracker();

  void record_lookup(const std::string& prefix, const std::string& name);

  // These two return whether a replay covers the request. It should then start no other prefetch.
  bool record_listing(const std::string& prefix);
  bool record_read(const std::string& key, std::uint64_t chunk, bool missed);

 private:
  /// mutex_ guards all but the atomics.
  struct Start {
    StartRecorder recorder;
    Instant began;
    Instant last_step;
    std::uint64_t requests = 0;
    bool has_missed = false;  // Until then there is nothing to replay.
    bool is_over = false;
    std::optional<ReplayPlanner> planner;
    std::atomic<bool> is_matching = false;
    std::atomic<bool> is_cache_full = false;
  };

  /// What the thread of a start has stored of it.
  struct Progress {
    std::uint64_t id = 0;
    std::size_t saved_steps = 0;
    bool is_unshared = false;
  };

  using AddStep = std::function<bool(StartRecorder& recorder)>;

  /// Whether a request belongs to a start. It takes no lock, since most reads of a long job come after that.
  bool is_starting();
  bool record(const AddStep& add, std::uint64_t step_id, bool missed);

  /// If a start's first reads miss again after an eviction, the job has started anew without a pause.
  void restart_if_repeated(std::uint64_t step_id);
  void begin_start() FL_REQUIRES(mutex_);
  void end_start() FL_REQUIRES(mutex_);

  // These run on the tracker's thread, which exists only during a start.
  void follow_all();
  void follow(const std::shared_ptr<Start>& start);
  void plan(Start& start);
  void submit_due_steps(const std::shared_ptr<Start>& start) FL_REQUIRES(mutex_);
  void save(Start& start, Progress& progress, bool shares);

  /// Runs in a job of the scheduler.
  void take_step(Start& start, const Step& step, std::uint64_t chunks) const;

  static constexpr std::size_t kFirstReads = 4;

  const Context context_;
  std::atomic<Instant> last_request_;
  std::atomic<bool> is_recording_ = false;
  std::atomic<bool> stopping_ = false;
  const Cancel is_stopping_ = [this] { return stopping_.load(); };
  std::array<std::atomic<std::uint64_t>, kFirstReads> first_reads_{};  // The IDs of the last start's.

  Mutex mutex_;
  ConditionVariable changed_;
  std::shared_ptr<Start> start_ FL_GUARDED_BY(mutex_);         // Null once it is over.
  std::uint64_t removals_at_start_ FL_GUARDED_BY(mutex_) = 0;  // The disk cache's count.
  unsigned running_steps_ FL_GUARDED_BY(mutex_) = 0;
  std::deque<std::shared_ptr<Start>> unsaved_ FL_GUARDED_BY(mutex_);  // The thread follows the first.
  ThreadGroup threads_;
};

}  // namespace feedline::replay
