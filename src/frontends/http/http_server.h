// A thread for each connection, so that a request which waits for a source is a plain call.
#pragma once

#include <list>

#include "base/mutex.h"
#include "base/thread_group.h"
#include "frontends/http/exchange.h"

namespace feedline::http {

/// Thread-safe.
class Handler {
 public:
  Handler() = default;
  Handler(Handler&&) = delete;
  virtual ~Handler() = default;

  /// Once the client has shown a credential, it tells the connection to `trust` it. Otherwise the answer is
  /// the connection's last.
  virtual void serve(Exchange& exchange) = 0;

  /// Answers a head that could not be read, or as `throttled` one for which there is no room.
  virtual void reject(Exchange& exchange, const Error& error) = 0;
};

class HttpServer {
 public:
  /// With so many open, a newcomer displaces the one that has waited longest for a request, strangers first.
  static constexpr std::size_t kMaxConnections = 1024;

  /// With so many being answered, another request is refused. It bounds the buffers.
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
  std::list<Connection> connections_;  // Guarded by mutex_.

  ThreadGroup threads_;
  std::jthread acceptor_;
};

}  // namespace feedline::http
