#include <algorithm>
#include <map>
#include <random>
#include <ranges>

#include "cluster/notices/notice_router.h"
#include "cluster/unsent/write_intents.h"
#include "scenarios.h"

namespace feedline::simulation {
namespace {

using cluster::MemberId;
using cluster::Notice;
using cluster::NoticeRouter;

/// The ranks close their files within this time, and each upload then takes as long.
constexpr Duration kCloseSpread = 250ms;
constexpr Duration kUploadTime = 250ms;

/// All members renew their intents at the same instants, as far as their clocks agree.
constexpr Duration kClockSkew = 20ms;

/// What one level of a tree takes: a round trip, and the decoding of the notice.
constexpr Duration kHopTime = 1ms;
constexpr Duration kTimePerNoticeKiB = 20us;

struct SentNotice {
  Duration time;
  MemberId sender;
  Notice notice;
};

class Checkpoint {
 public:
  explicit Checkpoint(std::span<const cluster::Member> members)
      : ids_(members | std::views::transform(&cluster::Member::id) | std::ranges::to<std::vector>()),
        relay_(members[cluster::rank_members(members, NoticeRouter::relay_key_of(topic_), 1).front()].id) {}

  CheckpointResult run(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    for (const MemberId id : ids_) {
      write_file(id, Duration(random() % kCloseSpread.count()),
                 cluster::kIntentRenewal + Duration(random() % kClockSkew.count()));
    }
    for (std::vector<SentNotice>* notices : {&intents_, &invalidations_}) {
      std::ranges::sort(*notices, {}, &SentNotice::time);
      deliver_all(*notices);
    }
    const auto members = static_cast<double>(ids_.size());
    return {.calls_made = static_cast<double>(total_calls_) / members,
            .most_calls = std::ranges::max(calls_ | std::views::values),
            .received_bytes = static_cast<double>(received_bytes_) / members};
  }

 private:
  /// The member looks its name up, closes the file, and renews its intents until they are withdrawn.
  void write_file(MemberId id, Duration closed, Duration first_renewal) {
    const std::string path = format_text("{}step-1/__{:x}_0.distcp", topic_.prefix, id % 0x100000000);
    for (const SentNotice& earlier : intents_) {
      const auto is_recalled = [&](const auto& intent) {
        return cluster::is_recalled(intent, topic_.origin, {.path = path});
      };
      if (std::ranges::any_of(earlier.notice.intents.front().folders, is_recalled)) {
        count_call(id, earlier.sender, 0);
      }
    }
    SimulatedClock clock;
    cluster::OwnIntents own(
        [&](const std::vector<cluster::UnsentFolder>& folders, const Cancel&) {
          intents_.push_back(
              {clock.elapsed, id, {.topic = topic_, .intents = {{id, clock.wall_now(), folders}}}});
        },
        clock);
    const cluster::UnsentFolder folder{.origin = topic_.origin, .prefix = std::string(parent_prefix(path))};
    clock.elapsed = closed;
    own.add(folder, cluster::hash_of_name(path));
    own.publish(never_cancel);
    clock.elapsed += kUploadTime;
    own.remove(folder);
    invalidations_.push_back(
        {clock.elapsed, id, {.topic = topic_, .invalidations = {{id, {{topic_.origin, path}}}}}});
    clock.elapsed = first_renewal;
    for (int renewal = 0; renewal < 3; ++renewal, clock.elapsed += cluster::kIntentRenewal) {
      own.renew(never_cancel);
    }
  }

  void deliver_all(std::span<const SentNotice> notices) {
    for (Duration next_round = 0s; !notices.empty();) {
      if (ids_.size() - 1 <= NoticeRouter::kBranches) {
        deliver(notices.front().sender, notices.front().notice);
        notices = notices.subspan(1);
        continue;
      }
      const Duration start = std::max(next_round, notices.front().time);
      Notice round{.topic = topic_};
      for (; !notices.empty() && notices.front().time <= start; notices = notices.subspan(1)) {
        count_call(notices.front().sender, relay_, size_of(notices.front().notice));
        NoticeRouter::merge(round, notices.front().notice);
      }
      next_round = start + std::max(NoticeRouter::kRoundInterval, deliver(relay_, round));
    }
  }

  /// These return how long it takes.
  Duration deliver(MemberId root, const Notice& notice) {
    std::vector<MemberId> recipients = ids_;
    std::erase(recipients, root);
    return forward(root, recipients, size_of(notice));
  }

  Duration forward(MemberId sender, std::span<const MemberId> recipients, std::uint64_t bytes) {
    Duration longest = 0s;
    for (const std::span<const MemberId> branch : NoticeRouter::branches_of(recipients)) {
      count_call(sender, branch.front(), bytes + (branch.size() * sizeof(MemberId)));
      longest = std::max(longest, kHopTime + (kTimePerNoticeKiB * static_cast<int>(bytes / kKiB)) +
                                      forward(branch.front(), branch.subspan(1), bytes));
    }
    return longest;
  }

  void count_call(MemberId caller, MemberId callee, std::uint64_t bytes) {
    if (caller != callee) {
      ++total_calls_;
      ++calls_[caller];
      ++calls_[callee];
      received_bytes_ += bytes;
    }
  }

  [[nodiscard]] std::uint64_t size_of(const Notice& notice) const {
    return cluster::encrypt_message(cipher_, "", cluster::RelayNotice{notice}).size();
  }

  const Cipher cipher_{"token"};
  const cluster::Topic topic_{.origin = "s3://work", .prefix = "run-7/", .is_writable = true};
  const std::vector<MemberId> ids_;
  const MemberId relay_;
  std::vector<SentNotice> intents_;
  std::vector<SentNotice> invalidations_;
  std::map<MemberId, std::uint64_t> calls_;
  std::uint64_t total_calls_ = 0;
  std::uint64_t received_bytes_ = 0;
};

}  // namespace

CheckpointResult simulate_checkpoint(std::span<const cluster::Member> members, std::uint64_t seed) {
  return Checkpoint(members).run(seed);
}

}  // namespace feedline::simulation
