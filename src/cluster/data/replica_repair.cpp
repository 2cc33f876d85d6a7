#include "cluster/data/replica_repair.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

constexpr Duration kRepairTick = 200ms;

/// A repair waits this long after a change of members. A restarting worker is back sooner, and members that
/// start together join within this time.
constexpr Duration kSettleTime = 2s;

/// How often a repair is tried again while a member that needs a replica is absent.
constexpr int kRetriesPerAbsence = 10;

/// Few replicas are copied at once, so that repairs don't slow readers.
constexpr std::size_t kMaxConcurrentRepairs = 8;
constexpr std::size_t kRepairPage = 256;

}  // namespace

/// A worker that has just started doesn't know who is absent, so its first repair waits for those to return.
ReplicaRepair::ReplicaRepair(MemberList& members, DiskCache& disk_cache)
    : members_(members),
      disk_cache_(disk_cache),
      last_seen_(members.snapshot()->members()),
      due_(SteadyClock::now() + members.repair_after()),
      ticker_(kRepairTick, [this] { tick(); }) {}

void ReplicaRepair::tick() {
  const std::shared_ptr<const MemberSnapshot> current = members_.snapshot();
  if (current->members() != last_seen_) {
    last_seen_ = current->members();
    due_ = SteadyClock::now() + kSettleTime;
  }
  if (SteadyClock::now() < due_) {
    return;
  }
  if (!repair_all(*current)) {
    due_ = SteadyClock::now() + std::max(kSettleTime, members_.repair_after() / kRetriesPerAbsence);
    return;
  }
  due_ = Instant::max();
  repaired_ = *current;
}

bool ReplicaRepair::repair_all(const MemberSnapshot& current) {
  std::vector<std::pair<DiskCache::ReplicatedObject, ChunkRange>> page;
  std::atomic<bool> is_complete = true;
  const auto send_page = [&] {
    std::ignore = parallel_for(page.size(), kMaxConcurrentRepairs, [&](std::size_t index) {
      if (stopping_ || !repair_chunk_group(page[index].first, page[index].second, current)) {
        is_complete = false;
      }
      return Result<>();
    });
    page.clear();
  };
  disk_cache_.for_each_replicated([&](const DiskCache::ReplicatedObject& replicated) {
    for (std::uint64_t first = 0; first < replicated.object.chunks(); first += kChunksPerGroup) {
      page.emplace_back(replicated, replicated.object.clamped({.first = first, .count = kChunksPerGroup}));
      if (page.size() == kRepairPage) {
        send_page();
      }
    }
    return !stopping_;
  });
  send_page();
  return is_complete;
}

bool ReplicaRepair::repair_chunk_group(const DiskCache::ReplicatedObject& replicated, ChunkRange range,
                                       const MemberSnapshot& current) {
  if (!disk_cache_.contains(replicated.object, range.first)) {
    return true;
  }
  const PlacementKey placement_key = placement_key_of(replicated.object, range.first);
  const std::vector<Peer> before = repaired_.ranked_with_absent(placement_key, replicated.replicas);
  // Otherwise this member has stood in for one of those, which then lacks the replica.
  const bool was_holder = std::ranges::contains(before, nullptr, &Peer::client);
  bool is_surplus = true;  // Whether this member's replica is no longer needed.
  for (const Peer& target : current.ranked_with_absent(placement_key, replicated.replicas)) {
    if (!target.client) {
      disk_cache_.mark_as_replica(replicated, range.first);
      is_surplus = false;
    } else if (!was_holder || !std::ranges::contains(before, target.id, &Peer::id)) {
      const PutReplica request{
          .reader = {.origin = replicated.object.origin, .principal = replicated.principal},
          .want = wanted_chunks_of(replicated.object, range, true),
          .holder = members_.self().id,
          .replicas = replicated.replicas,
          .pinned_until = replicated.pinned_until};
      const Result<PeerMessage> response =
          target.client->is_up() ? target.client->call_unary(request, [&] { return stopping_.load(); })
                                 : cancelled();
      if (!response) {
        return false;
      }
      is_surplus = is_surplus && std::holds_alternative<Ack>(*response);
    }
  }
  if (is_surplus) {
    disk_cache_.mark_as_copy(replicated.object, range.first);
  }
  return true;
}

}  // namespace feedline::cluster
