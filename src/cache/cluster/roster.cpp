#include "cache/cluster/roster.h"

#include <algorithm>
#include <ranges>

#include "base/thread_group.h"

namespace feedline::cluster {
namespace {

constexpr std::size_t kCallsAtOnce = 64;

std::vector<Peer> pick(const std::vector<Peer>& peers, const std::vector<std::size_t>& positions) {
  return positions | std::views::transform([&](std::size_t position) { return peers[position]; }) |
         std::ranges::to<std::vector>();
}

}  // namespace

std::vector<Peer> Roster::Lineup::ranked(Place place, std::size_t count) const {
  return pick(peers, rank(members, place, count));
}

std::vector<Peer> Roster::Lineup::earlier_owners(Place place, std::size_t next_in_rank) const {
  return pick(peers, cluster::earlier_owners(members, place, next_in_rank));
}

Roster::Roster(Member self, const Cipher& cipher, MemoryBudget& buffers, std::string ca_file)
    : self_(std::move(self)),
      means_{.cipher = cipher, .buffers = buffers, .ca_file = std::move(ca_file), .turns = turns_} {}

void Roster::seat(const Member& member, const std::string& problem) {
  const MutexLock lock(mutex_);
  Seat& seat = seats_[member.url];
  if (seat.link && seat.member == member) {
    return;
  }
  seat = {.member = member, .link = std::make_shared<Link>(member.url, means_)};
  if (!problem.empty()) {
    seat.link->set_down(problem, kForever);
  }
  std::erase_if(seats_, [&](const auto& other) {
    return member.id != 0 && other.second.member.id == member.id && other.first != member.url;
  });
  lineup_.reset();
}

void Roster::unseat(const std::function<bool(const Member&)>& is_gone) {
  const MutexLock lock(mutex_);
  if (std::erase_if(seats_, [&](const auto& seat) { return is_gone(seat.second.member); }) > 0) {
    lineup_.reset();
  }
}

std::vector<Roster::Seat> Roster::seats() {
  const MutexLock lock(mutex_);
  return seats_ | std::views::values | std::ranges::to<std::vector>();
}

std::shared_ptr<const Roster::Lineup> Roster::lineup() {
  const MutexLock lock(mutex_);
  if (const std::uint64_t turns = turns_; std::exchange(lineup_turns_, turns) != turns || !lineup_) {
    Lineup lineup{.members = {self_}, .peers = {{.id = self_.id}}};
    for (const auto& [url, seat] : seats_) {
      if (seat.member.id != 0 && seat.link->is_up()) {
        lineup.members.push_back(seat.member);
        lineup.peers.push_back({.id = seat.member.id, .link = seat.link});
      }
    }
    lineup_ = std::make_shared<const Lineup>(std::move(lineup));
  }
  return lineup_;
}

std::shared_ptr<Link> Roster::link_to(MemberId id) {
  const std::shared_ptr<const Lineup> now = lineup();
  const auto peer = std::ranges::find(now->peers, id, &Peer::id);
  return peer == now->peers.end() ? nullptr : peer->link;
}

std::vector<std::string> Roster::for_each(const std::function<Result<>(Link& link)>& work) {
  const std::vector<Seat> all = seats();
  std::vector<std::string> failures(all.size());
  std::ignore = side_by_side(all.size(), kCallsAtOnce, [&](std::size_t index) {
    Link& link = *all[index].link;
    const Result<> outcome = link.is_up() ? work(link) : fail(ErrorKind::unavailable, "{}", link.problem());
    failures[index] = outcome ? "" : format_text("{}: {}", link.url(), outcome.error().message);
    return Result<>();
  });
  std::erase(failures, "");
  return failures;
}

}  // namespace feedline::cluster
