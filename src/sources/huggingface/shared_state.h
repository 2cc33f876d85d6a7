#pragma once

#include <memory>

#include "base/expiring_map.h"
#include "base/single_flight.h"
#include "sources/huggingface/commit_tree.h"
#include "sources/huggingface/hub_responses.h"

namespace feedline::hub {

/// Where a version of a file can be read in any ranges.
struct Link {
  std::string url;
  bool is_of_one_version = true;  ///< Otherwise the URL serves whichever version is current.
};

/// What the Hub has told this process. The Hub limits an account's requests, so a mount, a preload and the
/// inspection before them share each answer. Every key begins with `Client::account`. Thread-safe.
struct SharedState {
  static constexpr std::uint64_t kMaxEntries = 4096;

  ExpiringMap<Instant> rate_limit_resets{kMaxEntries};  ///< By the class of requests.
  ExpiringMap<bool> readable_repositories{kMaxEntries};
  ExpiringMap<Commit> commits{kMaxEntries};  ///< By repository and ID.
  ExpiringMap<std::shared_ptr<CommitTree>> trees{2 * CommitTree::kMaxFiles};
  ExpiringMap<Link> links{kMaxEntries};  ///< By repository and version.

  /// Lets one caller ask for a tree's page or for a link, while the others wait. It has the keys of those
  /// maps.
  SingleFlight<> requests;
};

}  // namespace feedline::hub
