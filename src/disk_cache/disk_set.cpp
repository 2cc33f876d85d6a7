// The part of DiskSet that places objects.
#include "disk_cache/disk_set.h"

#include <cmath>

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline {
namespace {

/// All versions of an object have the same hash. It decides where records lie, so it must never change.
std::uint64_t placement_hash_of(const Object& object) {
  return hash64(object.key, hash64(object.origin));
}

/// The disk with the lowest rank comes first. The ranks are exponentially distributed, with the weight as
/// their rate, so a disk is first in proportion to its weight.
double rank_of_disk(const DiskLabel& label, std::uint64_t hash) {
  const double uniform = (static_cast<double>(hash64(bytes_of(hash), label.id) >> 12U) + 0.5) * 0x1p-52;
  return -std::log(uniform) / static_cast<double>(label.weight);
}

}  // namespace

std::vector<CacheShard*> DiskSet::shards_for(const Object& object) const {
  const std::uint64_t hash = placement_hash_of(object);
  std::vector<CacheShard*> shards;
  if (disks_.size() == 1) {
    disks_.front().disk->add_shards_for(hash, shards);
    return shards;
  }
  struct Ranked {
    State state;
    double rank;
    const Member* member;
  };
  std::vector<Ranked> ranking;
  ranking.reserve(disks_.size());
  for (const Member& member : disks_) {
    if (const State state = member.state; state != State::failed) {
      ranking.push_back({.state = state, .rank = rank_of_disk(member.label, hash), .member = &member});
    }
  }
  std::ranges::sort(ranking, {}, &Ranked::rank);

  // A disk can have the object only if there was a time when it took objects and no higher one did.
  std::uint64_t higher_since = UINT64_MAX;
  const auto home = std::ranges::find(ranking, State::active, &Ranked::state);
  if (home != ranking.end()) {
    home->member->disk->add_shards_for(hash, shards);
  }
  for (auto next = ranking.begin(); next != ranking.end(); ++next) {
    const Member& member = *next->member;
    if (next != home && (!object.is_small() || member.label.first_epoch < higher_since)) {
      member.disk->add_shards_for(hash, shards);
    }
    if (next->state == State::active) {
      higher_since = std::min(higher_since, member.unbroken_epoch.load());
    }
  }
  // One disk is always active, but the states were not read at one instant.
  if (shards.empty()) {
    disks_.front().disk->add_shards_for(hash, shards);
  }
  return shards;
}

CacheShard& DiskSet::shard_on(std::size_t disk, const Object& object) const {
  std::vector<CacheShard*> shards;
  disks_[disk].disk->add_shards_for(placement_hash_of(object), shards);
  return *shards.front();
}

DiskMask DiskSet::working_disks() const {
  DiskMask mask = 0;
  for (std::size_t disk = 0; disk < disks_.size(); ++disk) {
    mask |= disks_[disk].state != State::failed ? mask_of_disk(disk) : 0;
  }
  return mask;
}

double DiskSet::share_of(std::size_t disk) const {
  const auto weight_of = [](const Member& member) {
    return member.state == State::active ? static_cast<double>(member.label.weight) : 0;
  };
  double total = 0;
  for (const Member& member : disks_) {
    total += weight_of(member);
  }
  return total > 0 ? weight_of(disks_[disk]) / total : 0;
}

std::uint64_t DiskSet::disk_bytes_on(std::size_t disk) const {
  return disks_[disk].disk ? disks_[disk].disk->disk_bytes() : 0;
}

std::vector<DiskSet::DiskReport> DiskSet::report() {
  std::vector<DiskReport> reports;
  reports.reserve(disks_.size());
  const MutexLock lock(mutex_);
  for (std::size_t disk = 0; disk < disks_.size(); ++disk) {
    reports.push_back(
        {.folder = disks_[disk].folder, .used_bytes = disk_bytes_on(disk), .problem = problems_[disk]});
  }
  return reports;
}

}  // namespace feedline
