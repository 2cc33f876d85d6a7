#include "cluster/preload/part_runner.h"

#include <algorithm>

#include "view/preload_fetch.h"

namespace feedline::cluster {
namespace {

/// The batches that are being filled have about this many chunk groups in all, which takes 60 MB.
constexpr std::size_t kMaxWaitingGroups = 200'000;
constexpr std::size_t kMinGroupsInBatch = 64;
constexpr std::size_t kMaxGroupsInBatch = 8192;

/// All parts together keep this many batches at each owner, so that none runs dry between two.
constexpr std::size_t kBatchesPerOwner = 4;
constexpr std::size_t kMinRunningBatches = 8;

/// A batch tolerates some unreadable objects itself. After this many, the rest are taken to be unreadable
/// too.
constexpr unsigned kMaxFailedBatches = 8;

constexpr Duration kBusyOwnerPause = 500ms;

}  // namespace

Result<bool> fetch_share(OpenPreload& preload, const PreloadShare& share,
                         const std::function<void(std::uint64_t bytes)>& on_cached, const Cancel& cancel) {
  using enum PeerFetchOptions::FirstAsked;
  const PreloadJob& job = share.job;
  const Cancel stop = [&] { return preload.has_ended || cancel(); };
  const PeerFetchOptions replication{.first_asked = job.is_cold ? source : earlier_owners,
                                     .replicas = job.replicas};
  PreloadFetch fetch(*preload.view,
                     {.pinned_until = job.pinned_until, .replication = replication, .on_cached = on_cached},
                     stop);
  for (const WantedChunks& want : share.wants) {
    if (!is_valid(want) || !fetch.add_range(object_of(job.reader, want), want.run)) {
      break;
    }
  }
  const bool has_room = FL_TRY(fetch.finish());
  const auto for_each_object = [&](const ObjectVisitor& visit) -> Result<> {
    for (const WantedChunks& want : share.wants) {
      const Object object = object_of(job.reader, want);
      FL_TRY(want.run.first + want.run.count == object.chunks() ? visit(object) : Result<>());
    }
    return {};
  };
  FL_TRY(verify_preloaded(*preload.view, for_each_object, stop));
  return has_room;
}

Result<PreloadReport> call_with_reports(
    PeerClient& client, const PeerMessage& request,
    const std::function<void(const PreloadProgress& progress)>& on_progress, const Cancel& cancel) {
  PreloadReport last;
  const PeerClient::Receiver receive = [&](const PeerMessage& message, const Buffer&) {
    if (const auto* report = std::get_if<PreloadReport>(&message)) {
      last = *report;
      on_progress(last.progress);
    }
    return Result<>();
  };
  Result<> called = client.call(request, receive, cancel);
  while (failed_as(called, ErrorKind::throttled) && sleep_for(kBusyOwnerPause, cancel)) {
    called = client.call(request, receive, cancel);
  }
  FL_TRY(called);
  return last.is_done ? Result<PreloadReport>(last) : fail(ErrorKind::failed, "it could not do its part");
}

std::size_t PartRunner::batch_size(std::size_t members) {
  return std::clamp(kMaxWaitingGroups / members, kMinGroupsInBatch, kMaxGroupsInBatch);
}

PartRunner::PartRunner(MemberList& members, std::shared_ptr<OpenPreload> preload, const PreloadPart& part)
    : members_(members), preload_(std::move(preload)), part_(part) {}

Result<bool> PartRunner::run(const Cancel& cancel) {
  const Cancel is_cancelled = [&] { return preload_->has_ended || cancel(); };
  const Cancel stop = [&] { return has_given_up_ || is_cancelled(); };
  View& view = *preload_->view;
  FL_TRY(counter_.scan(view, part_.selection, {}, is_cancelled));
  Result<> added;
  if (!part_.only_counts) {
    added = for_each_selected(
        view, part_.selection, [&](const Object& object) { return add(object, stop); }, stop);
    // Each member begins with the owner after itself, so that the last batches don't all go to one owner at
    // once.
    while (added && !batches_.empty()) {
      const auto next = batches_.upper_bound(members_.self().id);
      auto batch = batches_.extract(next != batches_.end() ? next : batches_.begin());
      added = start_batch(batch.key(), std::move(batch.mapped()), stop);
    }
  }
  preload_->listings->flush(is_cancelled);
  fibers_.join();
  if (is_cancelled()) {
    return cancelled();
  }
  if (const MutexLock lock(mutex_); first_error_) {
    return std::unexpected(*first_error_);
  }
  return is_full_ ? false : added.transform([] { return true; });
}

Result<> PartRunner::add(const Object& object, const Cancel& stop) {
  const std::shared_ptr<const MemberSnapshot> snapshot = members_.snapshot();
  for (std::uint64_t first = 0; first < object.chunks(); first += kChunksPerGroup) {
    const MemberId owner = snapshot->ranked(placement_key_of(object, first), 1).front().id;
    std::vector<WantedChunks>& batch = batches_[owner];
    batch.push_back(
        wanted_chunks_of(object, object.clamped({.first = first, .count = kChunksPerGroup}), false));
    if (batch.size() >= batch_size(snapshot->up_count())) {
      FL_TRY(start_batch(owner, std::move(batches_.extract(owner).mapped()), stop));
    }
  }
  return {};
}

Result<> PartRunner::start_batch(MemberId owner, std::vector<WantedChunks> wants, const Cancel& stop) {
  const std::size_t limit =
      std::max(kBatchesPerOwner * members_.snapshot()->up_count() / std::max<std::size_t>(part_.job.parts, 1),
               kMinRunningBatches);
  MutexLock lock(mutex_);
  if (!wait_for(batch_ended_, lock, stop, [&] FL_REQUIRES(mutex_) { return running_ < limit; }) || is_full_) {
    return cancelled();
  }
  ++running_;
  lock.unlock();
  auto share = std::make_shared<PreloadShare>(part_.job, std::move(wants));
  share->job.age += SteadyClock::now() - began_;
  const auto job = [this, owner, share, &stop] { run_batch(owner, *share, stop); };
  if (!fibers_.spawn(job)) {
    job();
  }
  return {};
}

void PartRunner::run_batch(MemberId owner, const PreloadShare& share, const Cancel& stop) {
  Result<bool> has_room = send_batch(owner, share, stop);
  if (!has_room) {
    has_room = fetch_share(*preload_, share, std::bind_front(&ProgressCounter::add_done, &counter_), stop);
  }
  const MutexLock lock(mutex_);
  if (has_room) {
    is_full_ = is_full_ || !*has_room;
  } else if (has_room.error().kind != ErrorKind::cancelled) {
    first_error_ = first_error_.value_or(has_room.error());
    has_given_up_ = has_given_up_ || ++failed_batches_ >= kMaxFailedBatches || is_outage(has_room.error());
  }
  --running_;
  batch_ended_.notify_one();
}

Result<bool> PartRunner::send_batch(MemberId owner, const PreloadShare& share, const Cancel& stop) {
  const std::shared_ptr<PeerClient> client = members_.client_for(owner);
  if (!client) {
    return fail(ErrorKind::unavailable, "the owner is this member, or is down");
  }
  std::uint64_t counted = 0;
  const auto count = [&](const PreloadProgress& progress) {
    counter_.add_done(progress.done_bytes);
    counter_.subtract_done(std::exchange(counted, progress.done_bytes));
  };
  const Result<PreloadReport> report = call_with_reports(*client, share, count, stop);
  if (!report) {
    counter_.subtract_done(counted);
  }
  return report.transform([](const PreloadReport& last) { return !last.is_full; });
}

}  // namespace feedline::cluster
