#include "cluster/preload/part_listings.h"

#include <algorithm>

namespace feedline::cluster {
namespace {

constexpr std::uint64_t kMaxWaitingListingBytes = 16 * kMiB;

}  // namespace

ListingPeers::Response PartListings::get_listing(const SourceIdentity& identity, const std::string& prefix,
                                                 const Request& request, const Cancel& cancel) {
  const bool is_shared = !shared_folders_ || std::ranges::contains(*shared_folders_, prefix);
  return is_shared ? shared_.get_listing(identity, prefix, request, cancel) : Response();
}

void PartListings::put_listings(const SourceIdentity& identity, const Listings& listings,
                                const Cancel& cancel) {
  MutexLock lock(mutex_);
  identity_ = identity;
  for (const auto& folder : listings) {
    waiting_bytes_ += folder.first.size() + folder.second.listing->memory_bytes();
    waiting_.push_back(folder);
  }
  const bool is_due = !shared_folders_ || waiting_bytes_ > kMaxWaitingListingBytes;
  lock.unlock();
  if (is_due) {
    flush(cancel);
  }
}

void PartListings::flush(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const SourceIdentity identity = identity_;
  const Listings listings = std::exchange(waiting_, {});
  waiting_bytes_ = 0;
  lock.unlock();
  shared_.put_listings(identity, listings, cancel);
}

}  // namespace feedline::cluster
