// This folder spreads a preload over the members. The member that was asked (ClusterPreload) divides the
// folders into parts, and hands one to each other member. That member lists its part, and sends each owner
// its share of the objects in large batches (PartRunner). The owners fetch them. So nothing is listed twice,
// no object passes through the asking member, and the preload goes on if that member dies.
//
// Whatever a peer fails to do, the member that has asked for it does itself. That also finds the error, if
// the fault is the source's.
#pragma once

#include "base/async_mutex.h"
#include "base/thread_group.h"
#include "cluster/preload/part_listings.h"
#include "view/view.h"

namespace feedline::cluster {

/// A preload, as one member that takes part in it has it.
struct OpenPreload {
  OpenPreload(const PreloadJob& job, ListingPeers& shared)
      : listings(std::make_shared<PartListings>(shared, job.shared_folders)) {}

  const std::shared_ptr<PartListings> listings;
  std::shared_ptr<View> view;
  std::atomic<bool> has_ended = false;
};

/// The preloads in which this member takes part. It holds their secrets until they end. Thread-safe.
class PreloadJobs {
 public:
  /// Opens a job's source, and fails unless this member has the job's identity there.
  using OpenView = std::function<Result<std::shared_ptr<View>>(const PreloadJob& job, View::Options options,
                                                               const Cancel& cancel)>;

  PreloadJobs(ListingPeers& listings, OpenView open_view);

  /// A failure is remembered too.
  Result<std::shared_ptr<OpenPreload>> open(const PreloadJob& job, const Cancel& cancel);

  /// For the asking member, which has a view already.
  std::shared_ptr<OpenPreload> adopt(const PreloadJob& job, std::shared_ptr<View> view);

  void end(std::uint64_t id);

 private:
  struct Entry {
    AsyncMutex opening;  // Guards `opened`.
    std::optional<Result<std::shared_ptr<OpenPreload>>> opened;
    std::atomic<Instant> last_used = SteadyClock::now();
  };

  std::shared_ptr<Entry> entry_of(std::uint64_t id);
  void close_idle();

  ListingPeers& listings_;
  const OpenView open_view_;
  Mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Entry>> entries_ FL_GUARDED_BY(mutex_);
  PeriodicTask ticker_;
};

}  // namespace feedline::cluster
