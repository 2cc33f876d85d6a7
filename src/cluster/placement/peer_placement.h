// Which members keep what. It is rendezvous hashing, weighted by the sizes of the caches: each member draws a
// lot for each place, and the best lot owns it. So all agree without talking, and a member that comes or goes
// moves only its own share. Members of different releases must agree too, so none of these functions may ever
// change.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cluster/placement/member.h"
#include "core/object.h"

namespace feedline::cluster {

/// What is placed as one.
using PlacementKey = std::uint64_t;

/// A large object is placed by groups of chunks. The small ones of a folder are placed in batches, each of
/// which is a stretch of the folder's listing. Versions share their places.
PlacementKey placement_key_of(const Object& object, std::uint64_t chunk);

/// Siblings share a place, because one request to the source lists many of them.
PlacementKey placement_key_of_listing(std::string_view origin, std::string_view prefix);

/// The positions in `members` of those with the best lots, the owner first.
std::vector<std::size_t> rank_members(std::span<const Member> members, PlacementKey placement_key,
                                      std::size_t count);

/// Those who may have what the owner lacks, the likeliest first: so many of the next in rank, and each that
/// owned the place before a newer member came. They are few, since each costs a cold read a round trip.
std::vector<std::size_t> earlier_owners(std::span<const Member> members, PlacementKey placement_key,
                                        std::size_t next_in_rank);

}  // namespace feedline::cluster
