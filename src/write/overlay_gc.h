#pragma once

#include "metadata/catalog.h"
#include "write/overlay/overlay.h"
#include "write/upload/part_uploader.h"

namespace feedline::writing {

/// On a thread of its own, drops each overlay entry once the source's listing shows its change. It also frees
/// unused orphans, abandoned uploads and staging files.
class OverlayGc {
 public:
  OverlayGc(StateMutex& mutex, StateJournal& journal, Overlay& overlay, PartUploader& parts, Catalog& catalog,
            ListingCache& listings, const CongestionControl& congestion);

 private:
  void collect() FL_EXCLUDES(kStateLock);
  void collect_folder(const std::string& prefix) FL_EXCLUDES(kStateLock);

  StateMutex& mutex_;
  StateJournal& journal_;
  Overlay& overlay_;
  PartUploader& parts_;
  Catalog& catalog_;
  ListingCache& listings_;
  const CongestionControl& congestion_;
  PeriodicTask ticker_;
};

}  // namespace feedline::writing
