// What libfuse doesn't tell of a request.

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

/// Has libfuse answer a request on this thread. Meanwhile `current_request` names it.
void process_request(fuse_session* session, std::span<char> request);
RequestId current_request();

/// The process of the thread that made a request.
pid_t process_of(fuse_req_t request);

/// Whether that thread has a fatal signal.
bool is_being_killed(fuse_req_t request);

/// Whether a thread is exiting because a signal has ended its process. The kernel closes its files on the
/// way, with the same requests as for any `close`.
bool has_died_by_signal(pid_t thread);

int errno_of(ErrorKind kind);

}  // namespace feedline::fuse
