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

  VolumeSession(Fd device, std::string init, bool resend, std::string label, VersionOpener open,
                std::shared_ptr<Meter> meter);

  Result<> start();
  [[nodiscard]] bool has_ended() const { return session_.has_ended(); }

 private:
  using VolumeInode = volume::VolumeIndex::InodeView;

  struct KernelRequest {
    fuse_req_t request;
    volume::VolumeReader& reader;
    VolumeInode inode;
    const Cancel& cancel;
  };

  template <auto Member, class... Arguments>
  static void dispatch(fuse_req_t request, fuse_ino_t number, Arguments... arguments);

  /// Opens the version, unless an earlier request has.
  Result<volume::VolumeReader*> reader(const Cancel& cancel);

  Result<> look_up(const KernelRequest& call, const char* name);
  Result<> get_attributes(const KernelRequest& call, fuse_file_info* file);
  Result<> read_link(const KernelRequest& call);
  Result<> read(const KernelRequest& call, std::size_t size, off_t offset, fuse_file_info* file);
  Result<> read_folder(const KernelRequest& call, std::size_t size, off_t offset, fuse_file_info* file);
  Result<> statfs(const KernelRequest& call);

  [[nodiscard]] fuse_entry_param entry_for(const KernelRequest& call, const VolumeInode& inode) const;

  const std::string label_;
  const VersionOpener open_;
  const std::shared_ptr<Meter> meter_;
  const uid_t owner_;
  const gid_t group_;

  SingleFlight<> opening_;
  std::unique_ptr<volume::VolumeReader> owned_reader_;  // Only the leader of opening_ uses it.
  std::atomic<volume::VolumeReader*> reader_ = nullptr;

  ResumableSession session_;
};

}  // namespace feedline::fuse
