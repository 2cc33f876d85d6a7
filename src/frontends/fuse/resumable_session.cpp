#include "frontends/fuse/resumable_session.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>

#include "frontends/fuse/kernel/kernel_messages.h"
#include "frontends/fuse/request_info.h"

namespace feedline::fuse {

ResumableSession::ResumableSession(Fd device, std::string init, Options options)
    : device_(std::move(device)),
      init_(std::move(init)),
      resend_(options.resend && can_resend(init_)),
      loop_(device_, options.batched,
            [this](std::span<char> request) { process_request(session_.get(), request); }) {}

Result<> ResumableSession::start(const fuse_lowlevel_ops& operations, void* user_data) {
  return connect(operations, user_data).transform([&] { loop_.start(); });
}

Result<> ResumableSession::connect(const fuse_lowlevel_ops& operations, void* user_data) {
  std::string program = "feedline";
  std::array<char*, 2> words{program.data(), nullptr};
  fuse_args arguments = FUSE_ARGS_INIT(1, words.data());
  session_.reset(fuse_session_new(&arguments, &operations, sizeof operations, user_data));
  fuse_opt_free_args(&arguments);
  // Given a path in /dev/fd, libfuse takes ownership of the descriptor, and mounts nothing.
  Fd copy(::fcntl(device_.get(), F_DUPFD_CLOEXEC, 0));
  if (!session_ || fuse_session_mount(session_.get(), format_text("/dev/fd/{}", copy.get()).c_str()) != 0) {
    return fail(ErrorKind::failed, "libfuse cannot take the mount over");
  }
  const int libfuse_device = copy.release();

  // libfuse refuses every request until it has seen INIT. The kernel ignores all replies to INIT but the
  // first.
  process_request(session_.get(), init_);
  if (resend_) {
    fuse::resend(device_);
    return {};
  }
  // A request that was read through a clone fails when the clone is closed. Without a clone, a dead worker's
  // requests would wait for ever.
  const Fd clone = FL_TRY(open_device());
  const std::uint32_t original = device_.get();
  if (::ioctl(clone.get(), FUSE_DEV_IOC_CLONE, &original) != 0 ||
      ::dup3(clone.get(), device_.get(), O_CLOEXEC) < 0 ||
      ::dup3(clone.get(), libfuse_device, O_CLOEXEC) < 0) {
    return fail_errno("cannot clone the connection to the kernel");
  }
  return {};
}

void set_common_features(fuse_conn_info& connection) {
  connection.max_write = kMaxTransferBytes;
  connection.max_background = kMaxBackground;
  connection.congestion_threshold = kMaxBackground;
  for (const std::uint64_t wanted :
       {FUSE_CAP_PARALLEL_DIROPS, FUSE_CAP_CACHE_SYMLINKS, FUSE_CAP_EXPLICIT_INVAL_DATA,
        FUSE_CAP_DIRECT_IO_ALLOW_MMAP, FUSE_CAP_NO_EXPORT_SUPPORT}) {
    fuse_set_feature_flag(&connection, wanted);
  }
  // ASYNC_DIO is off since the wait for a direct read in the background can't be interrupted, even by a kill.
  for (const std::uint64_t unwanted :
       {FUSE_CAP_AUTO_INVAL_DATA, FUSE_CAP_READDIRPLUS_AUTO, FUSE_CAP_ASYNC_DIO}) {
    fuse_unset_feature_flag(&connection, unwanted);
  }
}

}  // namespace feedline::fuse
