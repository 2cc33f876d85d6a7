#include "cluster/preload/cluster_preload.h"

#include <random>

#include "base/random.h"
#include "cluster/preload/preload_plan.h"
#include "cluster/preload/preload_server.h"
#include "view/branch_checkout.h"
#include "view/preload_fetch.h"

namespace feedline::cluster {
namespace {

constexpr std::size_t kMaxConcurrentPreparations = 128;
constexpr Duration kEndTimeout = 5s;

/// A part is counted again when it is fetched, or redone, so its first totals stay until the next are whole.
PreloadProgress updated(const PreloadProgress& before, const PreloadProgress& now) {
  PreloadProgress progress = before.scanned && !now.scanned ? before : now;
  progress.done_bytes = now.done_bytes;
  return progress;
}

}  // namespace

ClusterPreload::ClusterPreload(MemberList& members, PreloadJobs& jobs, std::shared_ptr<View> view,
                               PreloadJob job, PreloadSelection selection, WallTime began)
    : members_(members),
      jobs_(jobs),
      view_(std::move(view)),
      job_(std::move(job)),
      selection_(std::move(selection)),
      began_(began) {
  job_.id = random_id();
  job_.reader = {.origin = view_->origin(),
                 .principal = view_->identity().principal,
                 .tenant = view_->identity().tenant};
}

Result<> ClusterPreload::run(const Cancel& cancel) {
  FL_TRY(plan(cancel));
  here_ = jobs_.adopt(job_, view_);
  const Result<> outcome = run_steps(cancel);
  jobs_.end(job_.id);
  const Cancel timed_out = cancel_after(kEndTimeout);
  members_.for_each_peer([&](PeerClient& client) {
    return client.call_unary(EndPreload{job_.id}, timed_out).transform([](const PeerMessage&) {});
  });
  return outcome;
}

/// A branch is listed whole with one request, so it stays one part. All members take the same commit of it.
Result<> ClusterPreload::plan(const Cancel& cancel) {
  if (BranchCheckout* checkout = view_->checkout()) {
    FL_TRY(checkout->update(cancel));
    job_.commit = checkout->commit();
  } else if (!selection_.trees.empty() && view_->catalog().shares_listings()) {
    FL_TRY(expand_trees(view_->catalog(), selection_, members_.snapshot()->up_count() - 1, cancel));
    job_.shared_folders = selection_.folders;
  }
  return {};
}

Result<> ClusterPreload::run_steps(const Cancel& cancel) {
  const std::optional<std::uint64_t> room = prepare(cancel);
  {
    const MutexLock lock(mutex_);
    for (PreloadSelection& selection :
         divide_selection(selection_, std::max<std::size_t>(listers_.size(), 1))) {
      parts_.push_back({.selection = std::move(selection)});
    }
    job_.parts = parts_.size();
  }
  const bool pins = job_.pinned_until != WallTime();
  if (pins || !selection_.paths.empty()) {
    FL_TRY(run_parts(true, cancel));
    const PreloadProgress counted = progress();
    const std::uint64_t replicas = std::min<std::size_t>(job_.replicas, members_.snapshot()->up_count());
    if (pins && room && counted.disk_bytes * replicas > *room) {
      return fail(ErrorKind::too_large,
                  "a pin of {} with {} does not fit the members' caches, which have room for {}. Raise "
                  "--cache-size, or evict another pin",
                  format_size(counted.bytes), count_of(replicas, "replica"), format_size(*room));
    }
  }
  is_accepted_ = true;
  return FL_TRY(run_parts(false, cancel)) || !pins ? Result<>() : no_room_for_pin();
}

std::optional<std::uint64_t> ClusterPreload::prepare(const Cancel& cancel) {
  std::vector<Peer> peers = members_.snapshot()->peers();
  std::erase_if(peers, std::not_fn(&Peer::is_up));
  // A preload with few parts should not always burden the same members.
  std::ranges::shuffle(peers, std::mt19937_64(job_.id));
  std::vector<Result<PreloadRoom>> rooms(peers.size());
  std::ignore = parallel_for(peers.size(), kMaxConcurrentPreparations, [&](std::size_t index) {
    const std::shared_ptr<PeerClient>& client = peers[index].client;
    rooms[index] =
        client ? client->call_for<PreloadRoom>(PreparePreload{job_now()}, cancel) : room_for_preload(*view_);
    return Result<>();
  });
  std::optional<std::uint64_t> room = 0;
  job_.is_cold = true;
  for (std::size_t index = 0; index < peers.size(); ++index) {
    job_.is_cold = job_.is_cold && rooms[index] && !rooms[index]->has_cached;
    room = room && rooms[index] ? std::optional(*room + rooms[index]->room_for_pins) : std::nullopt;
    if (rooms[index] && peers[index].client) {
      listers_.push_back(peers[index].client);
    }
  }
  return room;
}

/// A part that fails lets the others go on, unless they only count, or the source is away.
Result<bool> ClusterPreload::run_parts(bool only_counts, const Cancel& cancel) {
  std::vector<Result<bool>> results(job_.parts);
  std::atomic<bool> has_given_up = false;
  const Cancel stop = [&] { return has_given_up || cancel(); };
  FiberGroup fibers;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const auto job = [&, index] {
      results[index] = run_part(index, only_counts, stop);
      if (!results[index] && (only_counts || is_outage(results[index].error()))) {
        has_given_up = true;
      }
    };
    if (!fibers.spawn(job)) {
      job();
    }
  }
  fibers.join();
  Result<bool> outcome = true;
  for (const Result<bool>& result : results) {
    if (!result ? outcome || outcome.error().kind == ErrorKind::cancelled : outcome == true) {
      outcome = result;
    }
  }
  return outcome;
}

Result<bool> ClusterPreload::run_part(std::size_t index, bool only_counts, const Cancel& cancel) {
  MutexLock lock(mutex_);
  const PreloadPart part{.job = job_now(), .selection = parts_[index].selection, .only_counts = only_counts};
  lock.unlock();
  if (index < listers_.size()) {
    const auto on_progress = std::bind_front(&ClusterPreload::record_progress, this, index);
    if (const Result<PreloadReport> report = call_with_reports(*listers_[index], part, on_progress, cancel)) {
      return !report->is_full;
    }
  }
  PartRunner runner(members_, here_, part);
  lock.lock();
  parts_[index].runner = &runner;
  lock.unlock();
  const Result<bool> has_room = cancel() ? cancelled() : runner.run(cancel);
  record_progress(index, runner.progress());
  lock.lock();
  parts_[index].runner = nullptr;
  return has_room;
}

void ClusterPreload::record_progress(std::size_t index, const PreloadProgress& progress) {
  const MutexLock lock(mutex_);
  parts_[index].progress = updated(parts_[index].progress, progress);
}

PreloadProgress ClusterPreload::progress() const {
  PreloadProgress sum{.scanned = is_accepted_};
  const MutexLock lock(mutex_);
  for (const Part& part : parts_) {
    const PreloadProgress progress =
        part.runner != nullptr ? updated(part.progress, part.runner->progress()) : part.progress;
    sum.files += progress.files;
    sum.bytes += progress.bytes;
    sum.disk_bytes += progress.disk_bytes;
    sum.done_bytes += progress.done_bytes;
    sum.scanned = sum.scanned && progress.scanned;
  }
  return sum;
}

PreloadJob ClusterPreload::job_now() const {
  PreloadJob job = job_;
  job.age = WallClock::now() - began_;
  return job;
}

}  // namespace feedline::cluster
