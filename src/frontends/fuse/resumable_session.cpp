#include "frontends/fuse/resumable_session.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "frontends/fuse/kernel/kernel_messages.h"
#include "os/unix_socket.h"

namespace feedline::fuse {

Result<ConnectionHandles> ConnectionHandles::from(std::vector<Fd> descriptors, std::string init,
                                                  bool allows_idmap) {
  constexpr std::size_t kRequiredDescriptors = 3;
  if (descriptors.size() < kRequiredDescriptors) {
    return fail(ErrorKind::failed, "the mount's descriptors did not arrive. Raise the limit on open files");
  }
  descriptors.resize(kRequiredDescriptors + 1);
  return ConnectionHandles{.device = std::move(descriptors[0]),
                           .inodes = std::move(descriptors[1]),
                           .notifications = std::move(descriptors[2]),
                           .requests = std::move(descriptors[3]),
                           .init = std::move(init),
                           .allows_idmap = allows_idmap};
}

ResumableSession::ResumableSession(ConnectionHandles handles, Options options)
    : device_(std::move(handles.device)),
      requests_(std::move(handles.requests)),
      init_(std::move(handles.init)),
      allows_idmap_(handles.allows_idmap),
      resend_(options.resend && can_resend(init_)),
      loop_(device_, options.loop) {}

Result<> ResumableSession::start(const fuse_lowlevel_ops& operations, void* user_data) {
  if (!requests_) {
    FL_TRY(leave_requests_to_kernel());
    requests_ = FL_TRY(RequestMemory::create());
  }
  FL_TRY(connect(operations, user_data));
  return loop_.start(session_.get(), std::move(requests_));
}

/// An upgrade replaces the worker and not the supervisor. Under one that holds no requests, the kernel has to
/// resend those of a dead worker or fail them, or they would wait for ever.
Result<> ResumableSession::leave_requests_to_kernel() {
  if (resend_) {
    resend(device_);
    return {};
  }
  // A request that was read through a clone fails when the clone is closed.
  const Fd clone = FL_TRY(open_device());
  const std::uint32_t original = device_.get();
  if (::ioctl(clone.get(), FUSE_DEV_IOC_CLONE, &original) != 0 ||
      ::dup3(clone.get(), device_.get(), O_CLOEXEC) < 0) {
    return fail_errno("cannot clone the connection to the kernel");
  }
  return {};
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
  std::ignore = copy.release();

  // libfuse refuses every request until it has seen INIT. The kernel ignores all replies to INIT but the
  // first.
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): no flag means plain memory.
  const fuse_buf init{.size = init_.size(), .mem = init_.data()};
  // libfuse doesn't know FUSE_ALLOW_IDMAP, so its reply is intercepted.
  const auto [replies, intercepting] = FL_TRY(socket_pair(SOCK_SEQPACKET));
  const int of_session = fuse_session_fd(session_.get());
  FL_TRY(::dup3(intercepting.get(), of_session, O_CLOEXEC) >= 0 ? Result<>()
                                                                : fail_errno("cannot answer INIT"));
  fuse_session_process_buf(session_.get(), &init);
  std::string reply(FUSE_MIN_READ_BUFFER, '\0');
  reply.resize(std::max<ssize_t>(::recv(replies.get(), reply.data(), reply.size(), MSG_DONTWAIT), 0));
  reply = allows_idmap_ ? init_reply_with_idmap(init_, reply) : reply;
  std::ignore = ::write(device_.get(), reply.data(), reply.size());
  return ::dup3(device_.get(), of_session, O_CLOEXEC) >= 0 ? Result<>() : fail_errno("cannot answer INIT");
}

void set_common_features(fuse_conn_info& connection) {
  connection.max_write = kMaxTransferBytes;
  connection.max_background = kMaxBackground;
  // From here on the kernel reads ahead only where a reader is waiting.
  connection.congestion_threshold = max_waiting_readahead();
  connection.no_interrupt = 1;  // Only libfuse ignores them. RequestLoop handles them.
  // Without ASYNC_DIO, the kernel makes the direct reads of libaio and io_uring one after the other.
  for (const std::uint64_t wanted :
       {FUSE_CAP_PARALLEL_DIROPS, FUSE_CAP_CACHE_SYMLINKS, FUSE_CAP_EXPLICIT_INVAL_DATA,
        FUSE_CAP_DIRECT_IO_ALLOW_MMAP, FUSE_CAP_NO_EXPORT_SUPPORT, FUSE_CAP_ASYNC_DIO}) {
    fuse_set_feature_flag(&connection, wanted);
  }
  for (const std::uint64_t unwanted : {FUSE_CAP_AUTO_INVAL_DATA, FUSE_CAP_READDIRPLUS_AUTO}) {
    fuse_unset_feature_flag(&connection, unwanted);
  }
}

}  // namespace feedline::fuse
