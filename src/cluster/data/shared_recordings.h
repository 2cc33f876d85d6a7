#pragma once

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

 private:
  MemberList& members_;
  const std::function<bool(const std::string& origin)> shares_;
};

}  // namespace feedline::cluster
