#pragma once

#include "cluster/preload/part_runner.h"
#include "view/preload.h"

namespace feedline::cluster {

/// A preload into the caches of all members, on the member that was asked for it.
class ClusterPreload final : public Preload {
 public:
  /// Of `job`, the caller sets the name, the source, the replicas and the pin. The view uses no listing from
  /// before `began`.
  ClusterPreload(MemberList& members, PreloadJobs& jobs, std::shared_ptr<View> view, PreloadJob job,
                 PreloadSelection selection, WallTime began);

  Result<> run(const Cancel& cancel) override;
  [[nodiscard]] PreloadProgress progress() const override;

 private:
  struct Part {
    PreloadSelection selection;
    PreloadProgress progress;
    const PartRunner* runner = nullptr;  // Set while this member runs the part.
  };

  Result<> plan(const Cancel& cancel);
  Result<> run_steps(const Cancel& cancel);

  /// Has all members open the source, and returns their room for pins, or nothing if some are unknown.
  std::optional<std::uint64_t> prepare(const Cancel& cancel);

  /// These return whether the members had room.
  Result<bool> run_parts(bool only_counts, const Cancel& cancel);
  Result<bool> run_part(std::size_t index, bool only_counts, const Cancel& cancel);

  void record_progress(std::size_t index, const PreloadProgress& progress);
  [[nodiscard]] PreloadJob job_now() const;

  MemberList& members_;
  PreloadJobs& jobs_;
  const std::shared_ptr<View> view_;
  PreloadJob job_;
  PreloadSelection selection_;
  const WallTime began_;
  std::shared_ptr<OpenPreload> here_;
  std::vector<std::shared_ptr<PeerClient>> listers_;  // The peers that could open the source.
  std::atomic<bool> is_accepted_ = false;

  mutable Mutex mutex_;
  std::vector<Part> parts_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
