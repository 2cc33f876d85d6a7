// Unix sockets, which carry descriptors too.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/cancel.h"
#include "os/fd.h"

namespace feedline {

/// The path may be of any length. The socket gets mode 0600, and replaces any file at that path.
Result<Fd> listen_unix(const std::string& path);

/// Fails as `not_found` if nobody listens there.
Result<Fd> connect_unix(const std::string& path);

/// Fails for a client that is neither this user nor root.
Result<Fd> accept_owner(const Fd& listener);

/// `type` is SOCK_STREAM or SOCK_SEQPACKET.
Result<std::pair<Fd, Fd>> socket_pair(int type);

Result<> send_all(const Fd& socket, std::string_view bytes, std::span<const int> descriptors = {});

/// Fills `buffer`, and adds the descriptors that came with it. An early end fails as `unavailable`.
Result<> receive_all(const Fd& socket, std::span<char> buffer, std::vector<Fd>& descriptors,
                     const Cancel& cancel);

/// Which of `events`, or of POLLERR and POLLHUP, happen within `timeout`.
int poll_one(const Fd& file, int events, Duration timeout);

}  // namespace feedline
