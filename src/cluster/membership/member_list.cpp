#include "cluster/membership/member_list.h"

#include <algorithm>
#include <ranges>

#include "base/thread_group.h"

namespace feedline::cluster {
namespace {

constexpr std::size_t kMaxConcurrentCalls = 64;

std::vector<Peer> peers_at(const std::vector<Peer>& peers, const std::vector<std::size_t>& positions) {
  return positions | std::views::transform([&](std::size_t position) { return peers[position]; }) |
         std::ranges::to<std::vector>();
}

}  // namespace

std::vector<Peer> MemberList::Snapshot::ranked(PlacementKey placement_key, std::size_t count) const {
  return peers_at(peers, rank_members(members, placement_key, count));
}

std::vector<Peer> MemberList::Snapshot::earlier_owners(PlacementKey placement_key,
                                                       std::size_t next_in_rank) const {
  return peers_at(peers, cluster::earlier_owners(members, placement_key, next_in_rank));
}

MemberList::MemberList(Member self, const Cipher& cipher, MemoryBudget& buffers, std::string ca_file)
    : self_(std::move(self)),
      client_state_{.cipher = cipher,
                    .buffers = buffers,
                    .ca_file = std::move(ca_file),
                    .status_changes = status_changes_} {}

void MemberList::add(const Member& member, const std::string& problem) {
  const MutexLock lock(mutex_);
  MemberEntry& entry = entries_[member.url];
  if (entry.client && entry.member == member) {
    return;
  }
  entry = {.member = member, .client = std::make_shared<PeerClient>(member.url, client_state_)};
  if (!problem.empty()) {
    entry.client->set_down(problem, kForever);
  }
  std::erase_if(entries_, [&](const auto& other) {
    return member.id != 0 && other.second.member.id == member.id && other.first != member.url;
  });
  snapshot_.reset();
}

void MemberList::remove_if(const std::function<bool(const Member&)>& is_gone) {
  const MutexLock lock(mutex_);
  if (std::erase_if(entries_, [&](const auto& entry) { return is_gone(entry.second.member); }) > 0) {
    snapshot_.reset();
  }
}

std::vector<MemberList::MemberEntry> MemberList::entries() {
  const MutexLock lock(mutex_);
  return entries_ | std::views::values | std::ranges::to<std::vector>();
}

std::shared_ptr<const MemberList::Snapshot> MemberList::snapshot() {
  const MutexLock lock(mutex_);
  if (const std::uint64_t status_changes = status_changes_;
      std::exchange(snapshot_status_changes_, status_changes) != status_changes || !snapshot_) {
    Snapshot snapshot{.members = {self_}, .peers = {{.id = self_.id}}};
    for (const auto& [url, entry] : entries_) {
      if (entry.member.id != 0 && entry.client->is_up()) {
        snapshot.members.push_back(entry.member);
        snapshot.peers.push_back({.id = entry.member.id, .client = entry.client});
      }
    }
    snapshot_ = std::make_shared<const Snapshot>(std::move(snapshot));
  }
  return snapshot_;
}

std::shared_ptr<PeerClient> MemberList::client_for(MemberId id) {
  const std::shared_ptr<const Snapshot> current = snapshot();
  const auto peer = std::ranges::find(current->peers, id, &Peer::id);
  return peer == current->peers.end() ? nullptr : peer->client;
}

std::vector<std::string> MemberList::for_each_peer(const std::function<Result<>(PeerClient& client)>& work) {
  const std::vector<MemberEntry> all = entries();
  std::vector<std::string> failures(all.size());
  std::ignore = parallel_for(all.size(), kMaxConcurrentCalls, [&](std::size_t index) {
    PeerClient& client = *all[index].client;
    const Result<> result =
        client.is_up() ? work(client) : fail(ErrorKind::unavailable, "{}", client.problem());
    failures[index] = result ? "" : format_text("{}: {}", client.url(), result.error().message);
    return Result<>();
  });
  std::erase(failures, "");
  return failures;
}

}  // namespace feedline::cluster
