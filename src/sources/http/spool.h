// Downloads from servers that can't send a range, or can't tell a size or a version beforehand.
//
// One request fills a nameless file, from which all ranges are read as they arrive. Otherwise each range
// would fetch all that lies before it.
#pragma once

#include <map>

#include "base/condition_variable.h"
#include "base/lru.h"
#include "base/mutex.h"
#include "base/thread_group.h"
#include "os/fd.h"
#include "sources/source.h"

namespace feedline {

/// Reserves disk space while the result lives. Null if there is no space.
using ReserveSpace = std::function<std::shared_ptr<void>(std::uint64_t bytes)>;

/// One download into a temporary file, on its own thread. Thread-safe. Destroying it ends the download.
class Spool {
 public:
  using Download = std::function<Result<>(const ByteSink& sink, const Cancel& cancel)>;

  struct SizeAndDigest {
    std::uint64_t size = 0;
    std::string digest;
  };

  Spool(Fd file, ReserveSpace reserve, Download download);

  Result<> read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel);
  Result<SizeAndDigest> await_end(const Cancel& cancel);

  bool has_failed();
  [[nodiscard]] Instant last_progress() const { return last_progress_; }

  /// How long ago the download ended. 0 while it runs.
  Duration age();

 private:
  void fill(const ReserveSpace& reserve, const Download& download, const std::stop_token& stop);

  const Fd file_;
  std::vector<std::shared_ptr<void>> space_;  // Only thread_ uses it.
  std::atomic<Instant> last_progress_ = SteadyClock::now();

  Mutex mutex_;
  ConditionVariable grown_;
  std::uint64_t size_ FL_GUARDED_BY(mutex_) = 0;
  std::optional<Result<SizeAndDigest>> result_ FL_GUARDED_BY(mutex_);

  std::jthread thread_;
};

/// The spools of a machine, by name. One that is unused for a while is dropped. Thread-safe.
class SpoolCache {
 public:
  SpoolCache(std::string folder, ReserveSpace reserve);

  /// Starts the download, unless one of this name is running, or succeeded within `max_age`.
  Result<std::shared_ptr<Spool>> find_or_start(const std::string& name, const Spool::Download& download,
                                               Duration max_age = kForever);

  void add_name(const std::string& name, const std::shared_ptr<Spool>& spool);

  /// A size is remembered even after its spool is dropped.
  std::optional<std::uint64_t> known_size(const std::string& name);
  void record_size(const std::string& name, std::uint64_t size);

  /// When any spool last received bytes.
  Instant last_progress();

 private:
  struct CachedSpool {
    std::shared_ptr<Spool> spool;
    Instant used = SteadyClock::now();
  };

  void drop_unused();

  const std::string folder_;
  const ReserveSpace reserve_;

  Mutex mutex_;
  std::map<std::string, CachedSpool> spools_ FL_GUARDED_BY(mutex_);
  Lru<std::uint64_t> sizes_ FL_GUARDED_BY(mutex_);
  PeriodicTask sweeper_;
};

}  // namespace feedline
