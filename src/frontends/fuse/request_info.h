// What all handlers of requests share: facts about a request that libfuse doesn't provide, and common
// replies.
#pragma once

#include <span>

#include "base/cancel.h"
#include "base/result.h"
#include "frontends/fuse/libfuse.h"

namespace feedline::fuse {

struct RequestId {
  std::uint64_t number = 0;  ///< Stays the same when the kernel sends the request again.
  bool resent = false;
};

/// Has libfuse handle a request on this thread. Meanwhile `current_request` returns the request's ID.
void process_request(fuse_session* session, std::span<char> request);
RequestId current_request();

/// The process of the thread that made a request.
pid_t process_of(fuse_req_t request);

/// Whether the thread that made the request has a fatal signal pending.
bool is_being_killed(fuse_req_t request);

/// Whether a thread is exiting because a signal has ended its process. The kernel then closes the process's
/// files with the same requests as for any `close`.
bool has_died_by_signal(pid_t thread);

int errno_of(ErrorKind kind);

/// A file's attributes as every mount shows them: the daemon's user is the owner, and all three times are
/// `modified`.
struct stat make_stat(fuse_ino_t number, mode_t mode, nlink_t links, std::uint64_t size, timespec modified);

/// Replies with only an errno, or 0 for success. The result tells a handler's caller that the request has its
/// reply.
inline Result<> reply_status(fuse_req_t request, int error) {
  fuse_reply_err(request, error);
  return {};
}

/// Replies to a success, and to `too_large` with the given errno. Returns any other error with no reply.
inline Result<> reply_status(fuse_req_t request, const Result<>& result, int if_too_large) {
  const bool can_reply = result || failed_as(result, ErrorKind::too_large);
  return can_reply ? reply_status(request, result ? 0 : if_too_large) : result;
}

}  // namespace feedline::fuse
