// This folder is the HTTP/1.1 server beneath the S3 endpoint, the monitor and the peer protocol. It has a
// thread for each connection, so a request that waits for a source is a plain blocking call. Boost.Beast only
// parses.
#pragma once

#include <list>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "frontends/http/exchange.h"

namespace feedline::http {

/// Responds to the requests of an HttpServer. Thread-safe.
class Handler {
 public:
  Handler() = default;
  Handler(Handler&&) = delete;
  virtual ~Handler() = default;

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
  /// go first.
  static constexpr std::size_t kMaxConnections = 1024;

  /// Requests beyond this many at once are rejected, which bounds the memory of their buffers.
  static constexpr unsigned kMaxRequests = 512;

  /// `certificate` may be null.
  HttpServer(Fd listener, Certificate certificate, Handler& handler);
  HttpServer(HttpServer&&) = delete;
  ~HttpServer();

 private:
  void accept_loop(const std::stop_token& stop);
  void add_connection(Fd socket);
  void serve_connection(Connection& connection);

  const Fd listener_;
  const Certificate certificate_;
  Handler& handler_;
  std::atomic<unsigned> requests_ = 0;

  Mutex mutex_;
  std::list<Connection> connections_ FL_GUARDED_BY(mutex_);

  ThreadGroup threads_;
  std::jthread acceptor_;
};

}  // namespace feedline::http
