#include "cache/cluster/repair.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

constexpr Duration kRepairTick = 200ms;

/// A member whose worker restarts is back sooner than this, and members that start together arrive within it.
constexpr Duration kSettleTime = 2s;

/// Readers come first, so few replicas travel at once.
constexpr std::size_t kRepairsAtOnce = 8;
constexpr std::size_t kRepairPage = 256;

}  // namespace

Repair::Repair(Roster& roster, Store& store)
    : roster_(roster), store_(store), ticker_(kRepairTick, [this] { tick(); }) {}

void Repair::tick() {
  const std::shared_ptr<const Roster::Lineup> now = roster_.lineup();
  if (now->members != last_seen_) {
    last_seen_ = now->members;
    std::erase_if(steady_,
                  [&](MemberId id) { return !std::ranges::contains(now->members, id, &Member::id); });
    due_ = SteadyClock::now() + kSettleTime;
  }
  if (SteadyClock::now() < due_) {
    return;
  }
  if (!go_through(*now)) {
    due_ = SteadyClock::now() + kSettleTime;
    return;
  }
  due_ = Instant::max();
  repaired_ = *now;
  for (const Member& member : now->members) {
    steady_.insert(member.id);
  }
}

bool Repair::go_through(const Roster::Lineup& now) {
  std::vector<std::pair<Store::Replicated, Run>> page;
  std::atomic<bool> is_complete = true;
  const auto send_page = [&] {
    std::ignore = side_by_side(page.size(), kRepairsAtOnce, [&](std::size_t index) {
      if (stopping_ || !hand_on(page[index].first, page[index].second, now)) {
        is_complete = false;
      }
      return Result<>();
    });
    page.clear();
  };
  store_.for_each_replicated([&](const Store::Replicated& kept) {
    for (std::uint64_t first = 0; first < kept.object.chunks(); first += kGroupChunks) {
      page.emplace_back(kept, kept.object.clamped({.first = first, .count = kGroupChunks}));
      if (page.size() == kRepairPage) {
        send_page();
      }
    }
    return !stopping_;
  });
  send_page();
  return is_complete;
}

bool Repair::hand_on(const Store::Replicated& kept, Run run, const Roster::Lineup& now) {
  if (!store_.holds(kept.object, run.first)) {
    return true;
  }
  const Place place = place_of(kept.object, run.first);
  const std::vector<Peer> before = repaired_.ranked(place, kept.replicas);
  bool is_surplus = true;
  for (const Peer& keeper : now.ranked(place, kept.replicas)) {
    if (!keeper.link) {
      store_.keep(kept, run.first);
      is_surplus = false;
    } else if (!steady_.contains(keeper.id) || !std::ranges::contains(before, keeper.id, &Peer::id)) {
      const Keep order{.reader = {.origin = kept.object.origin, .principal = kept.principal},
                       .want = want_of(kept.object, run, true),
                       .holder = roster_.self().id,
                       .replicas = kept.replicas,
                       .pinned_until = kept.pinned_until};
      const Result<Message> answer =
          keeper.link->is_up() ? keeper.link->ask(order, [&] { return stopping_.load(); }) : cancelled();
      if (!answer) {
        return false;
      }
      is_surplus = is_surplus && std::holds_alternative<Agreed>(*answer);
    }
  }
  if (is_surplus) {
    store_.demote(kept.object, run.first);
  }
  return true;
}

}  // namespace feedline::cluster
