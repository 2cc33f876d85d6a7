// This folder is the HTTP/1.1 server beneath the S3 endpoint, the monitor and the peer protocol. It has a
// thread for each connection, so a request that waits for a source is a plain blocking call. A peer's
// connection gives its thread up while it is idle, since a member may have thousands. Boost.Beast only
// parses.
#pragma once

#include <array>
#include <list>
#include <unordered_map>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "frontends/http/exchange.h"

namespace feedline::http {

/// Each kind of traffic has limits of its own, so that none crowds out another.
enum class Traffic : std::uint8_t { clients, monitor, peers };

/// Responds to the requests of an HttpServer. Thread-safe.
class Handler {
 public:
  Handler() = default;
  Handler(Handler&&) = delete;
  virtual ~Handler() = default;

  [[nodiscard]] virtual Traffic traffic_of(const Request& /*request*/) const { return Traffic::clients; }

  /// Must call `mark_authenticated` on the connection once the client has presented a credential. Otherwise
  /// the connection is closed after the response.
  virtual void serve(Exchange& exchange) = 0;

  /// Responds to a request whose head could not be read, or, with `throttled`, to one that exceeds
  /// kMaxRequests.
  virtual void reject(Exchange& exchange, const Error& error) = 0;
};

class HttpServer {
 public:
  /// At this limit, a new connection replaces the one that has been idle longest. Unauthenticated connections
  /// go first. Those of peers don't count.
  static constexpr std::size_t kMaxConnections = 1024;

  /// Requests of one kind of traffic beyond this many at once are rejected, which bounds the memory of their
  /// buffers.
  static constexpr unsigned kMaxRequests = 512;

  /// `certificate` may be null.
  HttpServer(Fd listener, Certificate certificate, Handler& handler);
  HttpServer(HttpServer&&) = delete;
  ~HttpServer();

 private:
  using Connections = std::list<Connection>;

  void accept_loop(const std::stop_token& stop);
  void add_connection(Fd socket);
  void enforce_deadlines(Instant now);

  /// `list` has the connection.
  void start_thread(Connections& list, Connections::iterator connection) FL_REQUIRES(mutex_);
  void serve_connection(Connections* list, Connections::iterator connection);

  /// Returns nothing if the connection has to be closed.
  std::optional<Traffic> serve_request(Exchange& exchange);

  /// An idle connection of a peer is parked until it has input again.
  void park(Connections::iterator connection) FL_REQUIRES(mutex_);
  void resume_parked();
  void close_oldest_parked() FL_REQUIRES(mutex_);

  const Fd listener_;
  const Fd parked_events_;
  const Certificate certificate_;
  Handler& handler_;
  const std::size_t max_parked_;
  std::array<std::atomic<unsigned>, 3> requests_{};  // By Traffic.

  Mutex mutex_;
  Connections connections_ FL_GUARDED_BY(mutex_);
  Connections of_peers_ FL_GUARDED_BY(mutex_);
  Connections parked_ FL_GUARDED_BY(mutex_);  // The oldest is first.
  std::unordered_map<int, Connections::iterator> parked_by_socket_ FL_GUARDED_BY(mutex_);

  ThreadGroup threads_;
  std::jthread acceptor_;
};

}  // namespace feedline::http
