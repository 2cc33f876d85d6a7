#include "write/overlay_gc.h"

namespace feedline::writing {
namespace {

constexpr Duration kGcInterval = 500ms;

/// A folder is listed again once it has had no upload for this long. The time grows with the listing's size.
constexpr Duration kQuietTime = 1s;
constexpr Duration kQuietTimePerName = 1ms;

/// A folder that is never quiet is listed again once its idle entries outnumber its listed names by this
/// many.
constexpr std::size_t kMaxIdleEntries = 10'000;

}  // namespace

OverlayGc::OverlayGc(StateMutex& mutex, StateJournal& journal, Overlay& overlay, PartUploader& parts,
                     Catalog& catalog, ListingCache& listings, const CongestionControl& congestion)
    : mutex_(mutex),
      journal_(journal),
      overlay_(overlay),
      parts_(parts),
      catalog_(catalog),
      listings_(listings),
      congestion_(congestion),
      ticker_(kGcInterval, [this] { collect(); }) {}

void OverlayGc::collect() {
  std::vector<std::string> prefixes;
  {
    const StateLock lock(mutex_);
    parts_.abort_abandoned();
    for (const FilePtr& file : auto(overlay_.orphans())) {
      overlay_.drop_if_unused(file);
    }
    for (const auto& [prefix, folder] : overlay_.folders()) {
      if (folder.change_serials.size() < folder.entries.size()) {
        prefixes.push_back(prefix);
      }
    }
  }
  // An entry must not leave the journal before the listing that replaces it is on the disk.
  if (!prefixes.empty()) {
    listings_.flush();
  }
  std::ranges::for_each(prefixes, [&](const std::string& prefix) { collect_folder(prefix); });
  journal_.collect_garbage();
}

void OverlayGc::collect_folder(const std::string& prefix) {
  const TimedListing listed = catalog_.last_listing(prefix);
  const std::size_t names = listed.listing ? listed.listing->size() : 0;

  const StateLock lock(mutex_);
  const std::size_t idle = overlay_.drop_listed_entries(prefix, listed.time);
  if (const OverlayFolder* folder = overlay_.find_folder(prefix); idle > 0) {
    const WallTime now = WallClock::now();
    const Duration quiet = kQuietTime + (kQuietTimePerName * static_cast<std::int64_t>(names));
    const bool is_worth_listing = (now - folder->uploaded_at > quiet && folder->change_serials.empty()) ||
                                  idle > kMaxIdleEntries + names;
    if (is_worth_listing && now - folder->relisted_at > quiet && !congestion_.in_outage()) {
      overlay_.on_relisted(*folder, now);
      catalog_.relist(prefix);
    }
  }
}

}  // namespace feedline::writing
