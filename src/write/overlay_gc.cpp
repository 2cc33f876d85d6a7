#include "write/overlay_gc.h"

namespace feedline::writing {
namespace {

constexpr Duration kInterval = 500ms;

/// A folder is listed again once it has been quiet for so long, and longer for each entry that that costs.
constexpr Duration kQuiet = 1s;
constexpr Duration kQuietPerEntry = 1ms;

/// Or, though it is never quiet, once the names that wait for a listing outnumber its entries by so many.
constexpr std::size_t kMaxWaitingNames = 10'000;

}  // namespace

OverlayGc::OverlayGc(Overlay& ledger, PartUploader& uploads)
    : ledger_(ledger), uploads_(uploads), ticker_(kInterval, [this] { tend(); }) {}

void OverlayGc::tend() {
  std::vector<std::string> prefixes;
  {
    const Lock lock(ledger_.mutex);
    uploads_.abort_dropped();
    for (const std::shared_ptr<OverlayFile>& file : auto(ledger_.orphans)) {
      ledger_.collect(file);
    }
    for (const auto& [prefix, folder] : ledger_.folders) {
      if (folder.serials.size() < folder.names.size()) {
        prefixes.push_back(prefix);
      }
    }
  }
  // A name must not leave the journal before the listing that replaces it is on the disk.
  if (!prefixes.empty()) {
    ledger_.view.cache().listings().flush();
  }
  std::ranges::for_each(prefixes, [&](const std::string& prefix) { settle(prefix); });
  ledger_.collect_garbage();
}

void OverlayGc::settle(const std::string& prefix) {
  Catalog& catalog = ledger_.view.catalog();
  const TimedListing listed = catalog.last_listing(prefix);
  const std::size_t entries = listed.listing ? listed.listing->size() : 0;

  const Lock lock(ledger_.mutex);
  const std::size_t waiting = ledger_.settle_folder(prefix, listed.time);
  if (OverlayFolder* folder = ledger_.find_folder(prefix); waiting > 0) {
    const WallTime now = WallClock::now();
    const Duration pause = kQuiet + (kQuietPerEntry * static_cast<std::int64_t>(entries));
    const bool is_worth_it =
        (now - folder->published > pause && folder->serials.empty()) || waiting > kMaxWaitingNames + entries;
    if (is_worth_it && now - folder->relisted > pause && !ledger_.view.source().congestion().in_outage()) {
      folder->relisted = now;
      catalog.relist(prefix);
    }
  }
}

}  // namespace feedline::writing
