#pragma once

#include "base/expiring_map.h"
#include "cluster/membership/member_list.h"
#include "prefetch/replay/recording_store.h"

namespace feedline::cluster {

/// The members with the best ranks for a key hold its recordings for the cluster. Thread-safe.
class SharedRecordings : public replay::RecordingPeers {
 public:
  /// `shares` says whether an origin means the same on the other members.
  SharedRecordings(MemberList& members, std::function<bool(const std::string& origin)> shares)
      : members_(members), shares_(std::move(shares)) {}

  std::vector<std::string> get(const replay::RecordingKey& key, const Cancel& cancel) override;
  void put(const replay::RecordingKey& key, const std::string& encoded, const Cancel& cancel) override;

  /// Whether this member, as a holder, takes the recordings that a peer offers.
  bool accepts(const RecordingsMessage& offer);

 private:
  static constexpr std::uint64_t kRememberedKeys = 1024;

  MemberList& members_;
  const std::function<bool(const std::string& origin)> shares_;
  ExpiringMap<std::vector<MemberId>> senders_{kRememberedKeys};  // By the key's name.
};

}  // namespace feedline::cluster
