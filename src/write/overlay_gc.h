#pragma once

#include "write/upload/part_uploader.h"

namespace feedline::writing {

/// Gives names back to their listings, and frees what nothing needs any more.
class OverlayGc {
 public:
  OverlayGc(Overlay& ledger, PartUploader& uploads);

 private:
  void tend();
  void settle(const std::string& prefix);

  Overlay& ledger_;
  PartUploader& uploads_;
  PeriodicTask ticker_;
};

}  // namespace feedline::writing
