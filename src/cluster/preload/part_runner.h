#pragma once

#include "base/fiber.h"
#include "cluster/membership/member_list.h"
#include "cluster/preload/preload_jobs.h"
#include "view/preload_selection.h"

namespace feedline::cluster {

/// Fetches chunk groups of a preload, each to the members that should hold it. Returns whether they had room.
Result<bool> fetch_share(OpenPreload& preload, const PreloadShare& share,
                         const std::function<void(std::uint64_t bytes)>& on_cached, const Cancel& cancel);

/// Makes a call whose response is a series of reports, and returns the last. A busy peer is asked again.
Result<PreloadReport> call_with_reports(
    PeerClient& client, const PeerMessage& request,
    const std::function<void(const PreloadProgress& progress)>& on_progress, const Cancel& cancel);

/// Lists one part of a preload, and has the owners fetch it.
class PartRunner {
 public:
  /// How many chunk groups go to an owner in one request.
  static std::size_t batch_size(std::size_t members);

  PartRunner(MemberList& members, std::shared_ptr<OpenPreload> preload, const PreloadPart& part);

  /// Returns whether the members had room for all of it.
  Result<bool> run(const Cancel& cancel);

  /// Thread-safe.
  [[nodiscard]] PreloadProgress progress() const { return counter_.progress(); }
  [[nodiscard]] const std::string& name() const { return part_.job.name; }

 private:
  Result<> add(const Object& object, const Cancel& stop);
  Result<> start_batch(MemberId owner, std::vector<WantedChunks> wants, const Cancel& stop);
  void run_batch(MemberId owner, const PreloadShare& share, const Cancel& stop);
  Result<bool> send_batch(MemberId owner, const PreloadShare& share, const Cancel& stop);

  MemberList& members_;
  const std::shared_ptr<OpenPreload> preload_;
  const PreloadPart& part_;
  const Instant began_ = SteadyClock::now();
  ProgressCounter counter_;
  std::map<MemberId, std::vector<WantedChunks>> batches_;  // That are being filled. Only `run` uses them.
  std::atomic<bool> is_full_ = false;
  std::atomic<bool> has_given_up_ = false;

  Mutex mutex_;
  ConditionVariable batch_ended_;
  std::size_t running_ FL_GUARDED_BY(mutex_) = 0;
  std::optional<Error> first_error_ FL_GUARDED_BY(mutex_);
  unsigned failed_batches_ FL_GUARDED_BY(mutex_) = 0;

  FiberGroup fibers_;
};

}  // namespace feedline::cluster
