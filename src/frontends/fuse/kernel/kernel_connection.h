// This folder has the part of FUSE that talks to the kernel without libfuse: mounting and unmounting, the few
// raw messages, and the supervisor's side of a mount. The command line links it, so it must not use the
// cache.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "os/fd.h"

namespace feedline::fuse {

/// The supervisor's side of a mount: all that must outlive a worker. Destroying it leaves the mount in place,
/// with nobody to reply to its requests. Thread-safe.
class KernelConnection {
 public:
  /// `device` is the descriptor of a new mount.
  static Result<std::unique_ptr<KernelConnection>> open(Fd device);

  /// Continues another supervisor's connection, given its `descriptors` and its `init`.
  static Result<std::unique_ptr<KernelConnection>> adopt(std::vector<Fd> descriptors, std::string init);
  KernelConnection(KernelConnection&&) = delete;
  ~KernelConnection();

  /// Makes the kernel look to workers like one before Linux 6.2: its INIT doesn't offer FUSE_EXPIRE_ONLY, and
  /// that flag has no effect in a notification. Call it before the first `init`.
  void hide_expire_only();

  /// The kernel's first request, which it never sends again.
  [[nodiscard]] const std::string& init() const { return init_; }

  /// What a worker needs, in this order: the device, the inode table's memory, the socket for
  /// notifications, and the RequestMemory. A mount that an earlier release has made lacks the last.
  [[nodiscard]] std::vector<int> descriptors() const;

  /// Whether the mount is gone, and nothing in it is open any more.
  [[nodiscard]] bool has_ended() const;

  /// Turns on or off replying EIO to every request. It is on while there is no worker and none is coming.
  void refuse_requests(bool refuse);

  /// Ends the requests that a worker has read, that change nothing, and whose callers have been killed. Call
  /// it regularly while there is no worker, since those callers can't exit without a reply.
  void cancel_requests_of_killed_readers() const;

 private:
  KernelConnection() = default;

  Result<> start_relay();
  void relay_notifications() const;
  void refuse_left_requests() const;
  void refuse_until(const std::stop_token& stop) const;

  Fd device_;
  Fd inodes_;
  Fd requests_;
  Fd notifications_;
  Fd worker_notifications_;
  std::string init_;
  std::atomic<bool> expire_only_ = true;
  std::jthread relay_;

  Mutex mutex_;
  std::jthread refuser_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::fuse
