#include "cluster/data/replica_repair.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

constexpr Duration kRepairTick = 200ms;

/// A repair waits this long after a change of members. A restarting worker is back sooner, and members that
/// start together join within this time.
constexpr Duration kSettleTime = 2s;

/// Few replicas are copied at once, so that repairs don't slow readers.
constexpr std::size_t kMaxConcurrentRepairs = 8;
constexpr std::size_t kRepairPage = 256;

}  // namespace

ReplicaRepair::ReplicaRepair(MemberList& members, DiskCache& disk_cache)
    : members_(members), disk_cache_(disk_cache), ticker_(kRepairTick, [this] { tick(); }) {}

void ReplicaRepair::tick() {
  const std::shared_ptr<const MemberList::Snapshot> current = members_.snapshot();
  if (current->members != last_seen_) {
    last_seen_ = current->members;
    std::erase_if(always_up_,
                  [&](MemberId id) { return !std::ranges::contains(current->members, id, &Member::id); });
    due_ = SteadyClock::now() + kSettleTime;
  }
  if (SteadyClock::now() < due_) {
    return;
  }
  if (!repair_all(*current)) {
    due_ = SteadyClock::now() + kSettleTime;
    return;
  }
  due_ = Instant::max();
  repaired_ = *current;
  for (const Member& member : current->members) {
    always_up_.insert(member.id);
  }
}

bool ReplicaRepair::repair_all(const MemberList::Snapshot& current) {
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
                                       const MemberList::Snapshot& current) {
  if (!disk_cache_.contains(replicated.object, range.first)) {
    return true;
  }
  const PlacementKey placement_key = placement_key_of(replicated.object, range.first);
  const std::vector<Peer> before = repaired_.ranked(placement_key, replicated.replicas);
  bool is_surplus = true;  // Whether this member's replica is no longer needed.
  for (const Peer& target : current.ranked(placement_key, replicated.replicas)) {
    if (!target.client) {
      disk_cache_.mark_as_replica(replicated, range.first);
      is_surplus = false;
    } else if (!always_up_.contains(target.id) || !std::ranges::contains(before, target.id, &Peer::id)) {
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
