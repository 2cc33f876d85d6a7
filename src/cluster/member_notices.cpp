#include "cluster/member_notices.h"

#include <ranges>

namespace feedline::cluster {
namespace {

/// How long the mounts may take to apply one notice.
constexpr Duration kInvalidationTimeout = 1s;

Invalidation::ChangedKey whole_topic(const Topic& topic) {
  return {.origin = topic.origin,
          .key = topic.prefix.substr(0, topic.prefix.empty() ? 0 : topic.prefix.size() - 1),
          .is_tree = true};
}

}  // namespace

MemberNotices::MemberNotices(MemberList& members, MemberDirectory& directory, ListingCache& listings,
                             Mounts mounts)
    : self_(members.self().id),
      directory_(directory),
      listings_(listings),
      mounts_(std::move(mounts)),
      router_(members, directory, std::bind_front(&MemberNotices::apply, this)),
      changes_(members, directory, router_),
      unsent_(members, directory, router_, listings),
      subscriptions_(self_, directory, router_,
                     std::bind_front(&UnsentExchange::expect_intents_of, &unsent_)) {}

Receipt MemberNotices::apply(const Notice& notice, bool is_late) {
  apply_invalidations(notice.invalidations);
  for (const WriteIntents& intents : notice.intents) {
    unsent_.handle(intents);
  }
  Receipt receipt;
  for (const Subscriptions& subscriptions : notice.subscriptions) {
    if (is_late || subscriptions.member == self_) {
      apply_late(subscriptions);
      continue;
    }
    directory_.merge(subscriptions);
    for (const Topic& topic : subscriptions.topics) {
      if (const std::optional<Duration> age = changes_.last_change_age(topic)) {
        receipt.last_change_age = std::min(*age, receipt.last_change_age.value_or(kForever));
      }
      if (unsent_.has_intents_in(topic)) {
        receipt.holders = {self_};
      }
    }
  }
  return receipt;
}

void MemberNotices::apply_late(const Subscriptions& subscriptions) {
  if (subscriptions.member == self_) {
    subscriptions_.observe_version(subscriptions.version);
    return;
  }
  for (const Topic& topic : directory_.merge(subscriptions)) {
    if (changes_.last_change_age(topic)) {
      router_.send_later(subscriptions.member, {whole_topic(topic)});
    }
  }
}

void MemberNotices::expire_all() {
  apply_invalidation({.keys = subscriptions_.current().topics | std::views::transform(whole_topic) |
                              std::ranges::to<std::vector>()});
}

void MemberNotices::expire(const Topic& topic) {
  apply_invalidation({.keys = {whole_topic(topic)}});
}

void MemberNotices::invalidate_writable() {
  for (const Topic& topic : subscriptions_.current().topics) {
    if (topic.is_writable) {
      changes_.add(whole_topic(topic));
    }
  }
}

void MemberNotices::apply_invalidation(const Invalidation& invalidation) {
  apply_invalidations({&invalidation, 1});
}

void MemberNotices::apply_invalidations(std::span<const Invalidation> invalidations) {
  auto keys = invalidations |
              std::views::filter([&](const Invalidation& one) { return one.writer != self_; }) |
              std::views::transform(&Invalidation::keys) | std::views::join;
  for (const Invalidation::ChangedKey& changed : keys) {
    std::string_view folder = changed.key;
    do {
      folder = parent_prefix(folder);
      listings_.record_write(changed.origin, folder, this);
    } while (changed.with_folders && !folder.empty());
  }
  const Cancel timed_out = cancel_after(kInvalidationTimeout);
  for (const Invalidation::ChangedKey& changed : keys) {
    if (changed.is_tree) {
      mounts_.forget({.origin = changed.origin, .path = changed.key}, timed_out);
    } else {
      mounts_.expire_key(changed.origin, changed.key, timed_out);
    }
  }
}

}  // namespace feedline::cluster
