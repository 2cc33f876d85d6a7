// This folder decides which members store which data. It uses rendezvous hashing, weighted by the sizes of
// the caches: each member gets a pseudo-random score for each placement key, and the member with the best
// score is the owner. So all members agree without communicating, and a member that joins or leaves moves
// only its own share.
//
// Cached and pinned bytes lie where an earlier release has put them, so an object's owner must never change.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cluster/placement/member.h"
#include "core/object.h"

namespace feedline::cluster {

/// A hash that stands for data which is placed together. The user docs call it a place.
using PlacementKey = std::uint64_t;

/// A large object is placed by chunk groups. The small objects of a folder are placed in batches, each of
/// which is a contiguous part of the folder's listing. All versions of an object have the same keys.
PlacementKey placement_key_of(const Object& object, std::uint64_t chunk);

PlacementKey placement_key_of_listing(std::string_view origin, std::string_view prefix);

/// The positions in `members` of the first `count` in rank, the owner first. The member with the best score
/// of each zone ranks before the second of any zone, so replicas lie in different zones.
std::vector<std::size_t> rank_members(std::span<const Member> members, PlacementKey placement_key,
                                      std::size_t count);

/// The members that may have what the owner lacks, the likeliest first: the `next_in_rank` members after the
/// owner, and each member that was the owner before a newer one joined. They are few, since each costs a cold
/// read a round trip.
std::vector<std::size_t> earlier_owners(std::span<const Member> members, PlacementKey placement_key,
                                        std::size_t next_in_rank);

}  // namespace feedline::cluster
