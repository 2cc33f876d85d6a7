#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frontends/fuse/kernel/mount_point.h"
#include "frontends/fuse/libfuse.h"
#include "frontends/fuse/request_loop.h"

namespace feedline::fuse {

/// What the supervisor passes to a worker for a mount.
struct ConnectionHandles {
  /// `descriptors` are those of `KernelConnection::descriptors`.
  static Result<ConnectionHandles> from(std::vector<Fd> descriptors, std::string init, bool allows_idmap);

  Fd device;
  Fd inodes;
  Fd notifications;
  Fd requests;       ///< None if the supervisor is of a release that holds no RequestMemory.
  std::string init;  ///< The kernel's first request.
  bool allows_idmap = false;
};

/// A libfuse session that resumes a connection to the kernel where the previous worker, if any, left it. Once
/// it has started, destroying it waits until the mount has ended.
class ResumableSession {
 public:
  struct Options {
    bool resend = true;  ///< Counts only if the supervisor holds no requests.
    RequestLoop::Options loop;
  };

  ResumableSession(ConnectionHandles handles, Options options);

  Result<> start(const fuse_lowlevel_ops& operations, void* user_data);
  [[nodiscard]] bool has_ended() const { return loop_.has_ended(); }

  /// Asks the kernel, so it is true as soon as `umount` returns. `has_ended` costs less, but becomes true
  /// only once a listening thread has run.
  [[nodiscard]] bool is_unmounted() const { return fuse::is_unmounted(device_); }

 private:
  Result<> leave_requests_to_kernel();
  Result<> connect(const fuse_lowlevel_ops& operations, void* user_data);

  const Fd device_;
  Fd requests_;
  std::string init_;
  const bool allows_idmap_;
  const bool resend_;
  struct Destroy {
    void operator()(fuse_session* session) const { fuse_session_destroy(session); }
  };
  std::unique_ptr<fuse_session, Destroy> session_;
  RequestLoop loop_;
};

/// What every mount asks of the kernel.
void set_common_features(fuse_conn_info& connection);

}  // namespace feedline::fuse
