#include "cluster/notices/notice_router.h"

#include <algorithm>
#include <ranges>

#include "crypto/hash.h"

namespace feedline::cluster {
namespace {

/// After this many relays have failed, the sender is the root of the tree.
constexpr std::size_t kMaxRelaysTried = 3;

/// Beyond these, a round and what a member has missed name a whole folder instead of its keys.
constexpr std::size_t kMaxKeysInRound = 10'000;
constexpr std::size_t kMaxMissedKeys = 256;

constexpr Duration kRetryMissedInterval = 250ms;

void add_receipt(Receipt& sum, const Receipt& more) {
  sum.unreached.append_range(more.unreached);
  sum.holders.append_range(more.holders);
  if (more.last_change_age) {
    sum.last_change_age = std::min(*more.last_change_age, sum.last_change_age.value_or(kForever));
  }
}

ChangedKeys keys_of(const Notice& notice, std::size_t limit) {
  ChangedKeys keys = notice.invalidations | std::views::transform(&Invalidation::keys) | std::views::join |
                     std::ranges::to<std::vector>();
  limit_keys(keys, limit);
  return keys;
}

}  // namespace

std::vector<std::span<const MemberId>> NoticeRouter::branches_of(std::span<const MemberId> recipients) {
  std::vector<std::span<const MemberId>> branches;
  for (std::size_t left = std::min(kBranches, recipients.size()); left > 0; --left) {
    branches.push_back(recipients.first(recipients.size() / left));
    recipients = recipients.subspan(branches.back().size());
  }
  return branches;
}

PlacementKey NoticeRouter::relay_key_of(const Topic& topic) {
  return hash64(topic.prefix, hash64(topic.origin, topic.is_writable ? 1 : 0));
}

void NoticeRouter::merge(Notice& notice, const Notice& more) {
  notice.invalidations.append_range(more.invalidations);
  notice.intents.append_range(more.intents);
  notice.subscriptions.append_range(more.subscriptions);
  std::size_t keys = 0;
  for (const Invalidation& invalidation : notice.invalidations) {
    keys += invalidation.keys.size();
  }
  if (keys > kMaxKeysInRound) {
    notice.invalidations = {{.keys = keys_of(notice, 0)}};
  }
}

NoticeRouter::NoticeRouter(MemberList& members, MemberDirectory& directory, Apply apply)
    : members_(members),
      directory_(directory),
      apply_(std::move(apply)),
      retry_ticker_(kRetryMissedInterval, [this] { send_missed(); }) {}

std::vector<MemberId> NoticeRouter::recipients_of(const Topic& topic) {
  return topic.origin.empty() ? members_.peer_ids() : directory_.recipients_of(topic, members_.peer_ids());
}

Receipt NoticeRouter::publish(const Notice& notice, const Cancel& cancel) {
  std::vector<MemberId> recipients = recipients_of(notice.topic);
  if (recipients.size() > kBranches) {
    for (const Peer& relay :
         members_.snapshot()->subset(recipients).ranked(relay_key_of(notice.topic), kMaxRelaysTried)) {
      Result<Receipt> receipt = relay.client ? relay.client->call_for<Receipt>(RelayNotice{notice}, cancel)
                                             : handle(RelayNotice{notice});
      if (receipt) {
        return *std::move(receipt);
      }
    }
  }
  Receipt receipt = deliver({.notice = notice, .forward_to = std::move(recipients)}, false, cancel);
  record_missed(notice, receipt.unreached);
  return receipt;
}

/// The first sender of a round delivers it, once the round before it has ended.
Receipt NoticeRouter::handle(const RelayNotice& request) {
  MutexLock lock(mutex_);
  Relay& relay = relays_[{request.notice.topic, request.notice.intents.empty()}];
  if (const std::shared_ptr<Round> round = relay.next) {
    merge(round->notice, request.notice);
    lock.unlock();
    return round->receipt.wait(never_cancel).value_or(Receipt());
  }
  const std::shared_ptr<Round> round = relay.next = std::make_shared<Round>();
  round->notice = request.notice;
  round_ended_.wait(lock, [&] { return !relay.is_delivering; });
  round_ended_.wait_until(lock, relay.last_start + kRoundInterval, [] { return false; });
  relay = {.is_delivering = true, .last_start = SteadyClock::now()};
  lock.unlock();

  Receipt receipt = deliver_round(round->notice);
  round->receipt.set_value(receipt);
  lock.lock();
  relay.is_delivering = false;
  round_ended_.notify_all();
  return receipt;
}

Receipt NoticeRouter::deliver_round(const Notice& notice) {
  Receipt receipt =
      deliver({.notice = notice, .forward_to = recipients_of(notice.topic)}, true, is_stopping_);
  record_missed(notice, receipt.unreached);
  // The senders need to know only whether there are any.
  receipt.unreached.resize(std::min<std::size_t>(receipt.unreached.size(), 1));
  return receipt;
}

Receipt NoticeRouter::handle(const DeliverNotice& request) {
  return deliver(request, true, is_stopping_);
}

Receipt NoticeRouter::deliver(const DeliverNotice& request, bool applies, const Cancel& cancel) {
  const std::vector<std::span<const MemberId>> branches = branches_of(request.forward_to);
  std::vector<Receipt> receipts(branches.size());
  FiberGroup calls;
  for (std::size_t index = 0; index < branches.size(); ++index) {
    const auto call = [&, index] { receipts[index] = deliver_to_branch(request, branches[index], cancel); };
    if (!calls.spawn(call)) {
      call();
    }
  }
  Receipt sum = applies ? apply_(request.notice, request.is_late) : Receipt();
  calls.join();
  std::ranges::for_each(receipts, [&](const Receipt& receipt) { add_receipt(sum, receipt); });
  return sum;
}

Receipt NoticeRouter::deliver_to_branch(const DeliverNotice& request, std::span<const MemberId> branch,
                                        const Cancel& cancel) {
  Receipt sum;
  for (; !branch.empty(); branch = branch.subspan(1)) {
    if (const std::shared_ptr<PeerClient> client = members_.client_for(branch.front())) {
      const DeliverNotice forwarded{.notice = request.notice,
                                    .forward_to = std::ranges::to<std::vector>(branch.subspan(1)),
                                    .is_late = request.is_late};
      if (const Result<Receipt> receipt = client->call_for<Receipt>(forwarded, cancel)) {
        add_receipt(sum, *receipt);
        break;
      }
    }
    sum.unreached.push_back(branch.front());
  }
  return sum;
}

/// Write intents are renewed anyway.
void NoticeRouter::record_missed(const Notice& notice, std::span<const MemberId> ids) {
  if (ids.empty() || !notice.intents.empty()) {
    return;
  }
  const ChangedKeys keys = keys_of(notice, kMaxMissedKeys);
  const MutexLock lock(mutex_);
  for (const MemberId id : ids) {
    Missed& missed = missed_[id];
    missed.keys.append_range(keys);
    limit_keys(missed.keys, kMaxMissedKeys);
    missed.has_subscriptions = missed.has_subscriptions || !notice.subscriptions.empty();
  }
}

void NoticeRouter::send_later(MemberId id, const ChangedKeys& keys) {
  record_missed({.invalidations = {{.keys = keys}}}, {&id, 1});
}

void NoticeRouter::send_missed() {
  std::vector<std::pair<MemberId, Missed>> due;
  if (const MutexLock lock(mutex_); !missed_.empty() || !relays_.empty()) {
    std::erase_if(relays_,
                  [](const auto& by_key) { return !by_key.second.next && !by_key.second.is_delivering; });
    const auto known = std::ranges::to<std::set>(members_.peer_ids());
    std::erase_if(missed_, [&](auto& by_id) {
      const bool is_up = members_.client_for(by_id.first) != nullptr;
      if (is_up) {
        due.emplace_back(by_id.first, std::move(by_id.second));
      }
      return is_up || !known.contains(by_id.first);
    });
  }
  std::ignore = parallel_for(due.size(), kBranches, [&](std::size_t index) {
    const auto& [id, missed] = due[index];
    const Notice notice{.invalidations = {{.keys = missed.keys}},
                        .subscriptions = missed.has_subscriptions ? directory_.all_subscriptions()
                                                                  : std::vector<Subscriptions>()};
    record_missed(notice,
                  deliver_to_branch({.notice = notice, .is_late = true}, {&id, 1}, is_stopping_).unreached);
    return Result<>();
  });
}

}  // namespace feedline::cluster
