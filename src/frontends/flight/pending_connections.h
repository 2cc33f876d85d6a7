#pragma once

#include <list>
#include <map>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "net/tcp.h"
#include "os/fd.h"

namespace feedline::flight {

/// The connections that have not yet shown a valid token. They are bounded in number and in time, so that
/// they can't use up the descriptors and the memory that real clients need. Thread-safe.
///
/// gRPC has no call that closes one connection, so this keeps a second descriptor of each and shuts that
/// down.
class PendingConnections {
 public:
  PendingConnections();

  /// At the limit, it closes the oldest pending connection of the host that has the most. It may wait a
  /// moment for that.
  Result<> add(const Fd& connection);

  /// The connection has shown a valid token, and may stay. `peer` is as grpc::ServerContext gives it.
  void mark_authenticated(std::string_view peer);

 private:
  struct PendingConnection {
    Fd socket;
    std::uint16_t port = 0;
    Instant accepted;
  };

  /// Makes room for one more, or says when to try again.
  std::optional<Instant> make_room();
  void close_overdue();

  Mutex mutex_;
  std::map<std::string, std::list<PendingConnection>>
      by_host_;  // Guarded by mutex_. Oldest first, and never empty.
  PeriodicTask ticker_;
};

}  // namespace feedline::flight
