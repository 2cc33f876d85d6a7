#pragma once

#include <list>
#include <map>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "net/tcp.h"
#include "os/fd.h"

namespace feedline::flight {

/// The connections that have not yet presented a valid token. Their number and their lifetime are limited, so
/// that they can't use up the descriptors and the memory that real clients need. Thread-safe.
///
/// gRPC has no call that closes one connection, so this class holds a duplicate of each descriptor and shuts
/// that down.
class PendingConnections {
 public:
  PendingConnections();

  /// At the limit, this closes the oldest pending connection of the host that has the most. It may block
  /// until that connection has reached a minimum age.
  Result<> add(const Fd& connection);

  /// Exempts a connection that has presented a valid token. `peer` is in the form of
  /// grpc::ServerContext::peer.
  void mark_authenticated(std::string_view peer);

 private:
  struct PendingConnection {
    Fd socket;
    std::uint16_t port = 0;
    Instant accepted;
  };

  /// Makes room for one more connection, or returns when to retry.
  std::optional<Instant> make_room() FL_REQUIRES(mutex_);
  void close_overdue();

  Mutex mutex_;
  // Each list is ordered oldest first, and is never empty.
  std::map<std::string, std::list<PendingConnection>> by_host_ FL_GUARDED_BY(mutex_);
  PeriodicTask timeout_check_;
};

}  // namespace feedline::flight
