#pragma once

#include "cluster/rpc/peer_messages.h"

namespace feedline::cluster {

using ChangedKeys = std::vector<Invalidation::ChangedKey>;

/// If there are more than `limit` keys, replaces those of each origin by the folder that holds them all.
void limit_keys(ChangedKeys& keys, std::size_t limit);

/// Whether the change may show in the topic's folder.
bool concerns(const Invalidation::ChangedKey& changed, const Topic& topic);

}  // namespace feedline::cluster
