#pragma once

#include <span>

#include "prefetch/access_hint.h"

namespace feedline {

/// All access hints of a machine. A read advances them whichever mount or endpoint it comes through.
/// Thread-safe.
class AccessHints {
 public:
  /// A hint that is not opened again within this time is closed, since its job may have been killed.
  static constexpr Duration kLifetime = 10s;

  struct OpenedHint {
    std::shared_ptr<AccessHint> hint;
    bool is_new = false;
  };

  explicit AccessHints(const Clock& clock = real_clock()) : clock_(clock) {}

  /// Returns the hint that the context's view has under `id`, or else a new one.
  Result<OpenedHint> open(std::uint64_t id, const AccessHint::Context& context, AccessHint::Kind kind);

  /// Prefetches the start of each file in a window ahead of its reader. Returns when the reader has passed
  /// the last path, or has been idle for an hour.
  Result<> prefetch_list(const AccessHint::Context& context, std::span<const std::string> paths,
                         const Cancel& cancel);

  /// Returns the most that any hint says of the object.
  AccessHint::Coverage record_read(const Object& object, ByteRange range);

  /// Closes the hints of the view that has this fetcher.
  void close_all_of(const Fetcher& fetcher);

  /// Call it about once a second.
  void close_expired();

 private:
  struct KnownHint {
    std::uint64_t id;
    std::shared_ptr<AccessHint> hint;
    Instant opened;
  };

  void close_if(const std::function<bool(const KnownHint&)>& is_closed);

  const Clock& clock_;
  std::atomic<std::size_t> active_hints_ = 0;
  std::atomic<bool> has_any_ = false;
  Mutex mutex_;  // Taken before a hint's.
  std::vector<KnownHint> hints_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
