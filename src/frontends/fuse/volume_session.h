#pragma once

#include "base/single_flight.h"
#include "frontends/fuse/resumable_session.h"
#include "volumes/volume_reader.h"

namespace feedline::fuse {

/// A worker's side of a volume's mount. Nothing in a volume changes, so inode numbers come from its index,
/// the kernel may cache all that it learns, and the next worker needs no saved state. Thread-safe.
class VolumeSession {
 public:
  /// Is called at the first request, so that a slow repository can't delay a worker's start.
  using VersionOpener = std::function<Result<volume::OpenVersion>(const Cancel& cancel)>;

  VolumeSession(ConnectionHandles handles, bool resend, std::string label, VersionOpener open,
                std::shared_ptr<Meter> meter);

  Result<> start();
  [[nodiscard]] bool has_ended() const { return session_.has_ended(); }

 private:
  template <auto Handler, class... Arguments>
  static void dispatch(fuse_req_t request, fuse_ino_t number, Arguments... arguments);

  /// Opens the version, unless an earlier request has.
  Result<volume::VolumeReader*> reader(const Cancel& cancel);

  const std::string label_;
  const VersionOpener open_;
  const std::shared_ptr<Meter> meter_;

  SingleFlight<> opening_;
  std::unique_ptr<volume::VolumeReader> owned_reader_;  // Only the leader of opening_ uses it.
  std::atomic<volume::VolumeReader*> reader_ = nullptr;

  ResumableSession session_;
};

}  // namespace feedline::fuse
