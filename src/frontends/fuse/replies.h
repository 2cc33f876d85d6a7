// The replies that several handlers of requests share.
#pragma once

#include <span>

#include "base/buffer.h"
#include "base/result.h"
#include "frontends/fuse/libfuse.h"

namespace feedline::fuse {

int errno_of(ErrorKind kind);

/// A file's attributes as every mount shows them: the daemon's user is the owner, and all three times are
/// `modified`.
struct stat make_stat(fuse_ino_t number, mode_t mode, nlink_t links, std::uint64_t size, timespec modified);

/// Replies to a read, and returns the number of bytes.
std::uint64_t reply_bytes(fuse_req_t request, std::span<const Slice> slices);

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
