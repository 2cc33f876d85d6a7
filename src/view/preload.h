#pragma once

#include "view/preload_selection.h"

namespace feedline {

/// Fetches all that a view shows, or some of it, ahead of its readers. What is cached already is not fetched
/// again, so a second preload resumes where the first was stopped.
class Preload {
 public:
  virtual ~Preload() = default;

  /// It refuses a path that is missing, and a pin that can't fit, before it fetches anything. Without a pin,
  /// a full cache ends the preload early with no error. The progress then shows the shortfall.
  virtual Result<> run(const Cancel& cancel) = 0;

  /// Thread-safe. It is `scanned` only once the preload can no longer be refused.
  [[nodiscard]] virtual PreloadProgress progress() const = 0;
};

/// A preload into this machine's cache.
class LocalPreload final : public Preload {
 public:
  LocalPreload(View& view, PreloadSelection selection, WallTime pinned_until = {})
      : view_(view), selection_(std::move(selection)), pinned_until_(pinned_until) {}

  Result<> run(const Cancel& cancel) override;
  [[nodiscard]] PreloadProgress progress() const override;

 private:
  Result<> scan(const Cancel& cancel);
  [[nodiscard]] bool pins() const { return pinned_until_ != WallTime(); }

  View& view_;
  const PreloadSelection selection_;
  const WallTime pinned_until_;
  ProgressCounter counter_;
  std::atomic<bool> is_accepted_ = false;
};

}  // namespace feedline
