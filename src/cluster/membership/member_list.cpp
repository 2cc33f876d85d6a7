#include "cluster/membership/member_list.h"

#include <algorithm>
#include <ranges>

#include "base/thread_group.h"

namespace feedline::cluster {
namespace {

constexpr std::size_t kMaxConcurrentCalls = 64;

}  // namespace

MemberList::MemberList(Member self, const Options& options)
    : self_(std::move(self)),
      repair_after_(options.repair_after),
      client_state_{.cipher = options.cipher,
                    .buffers = options.buffers,
                    .ca_file = options.ca_file,
                    .status_changes = status_changes_,
                    .traffic = traffic_,
                    .silence_limit = silence_limit_} {}

void MemberList::add(const Member& member, const std::string& problem) {
  const MutexLock lock(mutex_);
  MemberEntry& entry = entries_[member.url];
  if (entry.client && entry.member == member) {
    return;
  }
  removed_.erase(member.id);
  entry = {.member = member,
           .client = std::make_shared<PeerClient>(member.url, member.zone != self_.zone, client_state_)};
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
  std::erase_if(entries_, [&](const auto& by_url) FL_REQUIRES(mutex_) {
    const MemberEntry& entry = by_url.second;
    if (!is_gone(entry.member)) {
      return false;
    }
    if (entry.member.id != 0) {
      if (!entry.client->has_just_answered()) {
        entry.client->set_down("it has left the cluster");
      }
      removed_[entry.member.id] = {.entry = entry, .time = SteadyClock::now()};
    }
    snapshot_.reset();
    return true;
  });
}

std::vector<MemberList::MemberEntry> MemberList::entries() {
  const MutexLock lock(mutex_);
  return entries_ | std::views::values | std::ranges::to<std::vector>();
}

std::vector<MemberId> MemberList::peer_ids() {
  const MutexLock lock(mutex_);
  update_snapshot();
  return peer_ids_;
}

bool MemberList::has_unidentified_peer() {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(entries_, [](const auto& by_url) { return by_url.second.member.id == 0; });
}

std::shared_ptr<const MemberSnapshot> MemberList::snapshot() {
  const MutexLock lock(mutex_);
  update_snapshot();
  return snapshot_;
}

void MemberList::update_snapshot() {
  if (const std::uint64_t status_changes = status_changes_;
      std::exchange(snapshot_status_changes_, status_changes) == status_changes && snapshot_ &&
      (snapshot_expires_ == Instant::max() || SteadyClock::now() < snapshot_expires_)) {
    return;
  }
  const Instant now = SteadyClock::now();
  const auto owns_until = [&](const MemberEntry& entry) {
    return entry.client->is_up() ? Instant::max() : entry.client->down_since() + repair_after_;
  };
  std::erase_if(removed_, [&](const auto& by_id) { return by_id.second.time + repair_after_ <= now; });
  std::vector<MemberEntry> others = entries_ | std::views::values | std::ranges::to<std::vector>();
  snapshot_expires_ = Instant::max();
  for (const auto& [id, removed] : removed_) {
    others.push_back(removed.entry);
    snapshot_expires_ = std::min(snapshot_expires_, removed.time + repair_after_);
  }
  std::erase_if(others, [](const MemberEntry& entry) { return entry.member.id == 0; });
  std::ranges::sort(others, {},
                    [](const MemberEntry& entry) { return std::tie(entry.member.zone, entry.member.id); });
  std::vector<Member> members{self_};
  std::vector<Peer> peers{{.id = self_.id}};
  peer_ids_.clear();
  for (const MemberEntry& entry : others) {
    peer_ids_.push_back(entry.member.id);
    if (const Instant until = owns_until(entry); until > now) {
      snapshot_expires_ = std::min(snapshot_expires_, until);
      members.push_back(entry.member);
      peers.push_back({.id = entry.member.id, .client = entry.client, .is_up = until == Instant::max()});
    }
  }
  snapshot_ = std::make_shared<const MemberSnapshot>(std::move(members), std::move(peers));
}

std::shared_ptr<PeerClient> MemberList::client_for(MemberId id) {
  const std::shared_ptr<const MemberSnapshot> current = snapshot();
  const Peer* peer = current->find(id);
  return peer != nullptr && peer->is_up ? peer->client : nullptr;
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
