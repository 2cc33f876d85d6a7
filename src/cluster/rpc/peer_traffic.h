#pragma once

#include <array>
#include <atomic>

#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

/// Counts a member's calls by their purpose. Thread-safe.
class PeerTraffic {
 public:
  enum class Purpose : std::uint8_t {
    health,
    data,
    listings,
    notices,
    subscriptions,
    recalls,
    preloads,
    other
  };
  static constexpr std::array kPurposeNames = std::to_array<std::string_view>(
      {"health", "data", "listings", "notices", "subscriptions", "recalls", "preloads", "other"});

  struct Counts {
    std::atomic<std::uint64_t> calls_made = 0;
    std::atomic<std::uint64_t> calls_served = 0;
    std::atomic<std::uint64_t> sent_bytes = 0;  ///< Of requests and responses, without the objects' bytes.
  };

  static Purpose purpose_of(const PeerMessage& request);

  Counts& of(const PeerMessage& request) { return counts_.at(std::to_underlying(purpose_of(request))); }

  /// In the order of kPurposeNames.
  [[nodiscard]] std::span<const Counts> all() const { return counts_; }

  std::atomic<std::uint64_t> other_zone_bytes = 0;  ///< Of the responses that have come from other zones.

 private:
  std::array<Counts, kPurposeNames.size()> counts_;
};

}  // namespace feedline::cluster
