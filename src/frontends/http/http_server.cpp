#include "frontends/http/http_server.h"

#include <poll.h>
#include <sys/socket.h>

#include "os/unix_socket.h"

namespace feedline::http {
namespace {

constexpr Duration kDeadlineCheckInterval = 200ms;

}  // namespace

HttpServer::HttpServer(Fd listener, Certificate certificate, Handler& handler)
    : listener_(std::move(listener)),
      certificate_(std::move(certificate)),
      handler_(handler),
      acceptor_([this](const std::stop_token& stop) { accept_loop(stop); }) {}

HttpServer::~HttpServer() {
  acceptor_ = {};
  {
    const MutexLock lock(mutex_);
    std::ranges::for_each(connections_, &Connection::disconnect);
  }
  threads_.join();
}

void HttpServer::accept_loop(const std::stop_token& stop) {
  for (Instant last_check; !stop.stop_requested();) {
    if (poll_one(listener_, POLLIN, kDeadlineCheckInterval) != 0) {
      if (Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); socket) {
        add_connection(std::move(socket));
      } else if (errno == EMFILE || errno == ENFILE) {
        std::this_thread::sleep_for(kCancelPoll);
      }
    }
    if (const Instant now = SteadyClock::now(); now - last_check >= kDeadlineCheckInterval) {
      last_check = now;
      const MutexLock lock(mutex_);
      std::ranges::for_each(connections_, [&](Connection& connection) { connection.enforce_deadline(now); });
    }
  }
}

void HttpServer::add_connection(Fd socket) {
  const MutexLock lock(mutex_);
  if (connections_.size() >= kMaxConnections) {
    const auto priority = [](const Connection& connection) {
      return std::tuple(connection.idle_since() == Instant::max(), connection.is_authenticated(),
                        connection.idle_since());
    };
    Connection& victim = *std::ranges::min_element(connections_, {}, priority);
    if (victim.idle_since() == Instant::max()) {
      return;
    }
    victim.disconnect();
  }
  const auto connection = connections_.emplace(connections_.end(), std::move(socket), certificate_);
  const bool spawned = threads_.spawn([this, connection] {
    serve_connection(*connection);
    const MutexLock ended(mutex_);
    connections_.erase(connection);
  });
  if (!spawned) {
    connections_.erase(connection);
  }
}

void HttpServer::serve_connection(Connection& connection) {
  wake_without_preempting();  // Let a local client send its other requests first.
  Exchange exchange(connection);
  do {
    if (const Result<> head = exchange.read_request_head(); !head) {
      if (head.error().kind == ErrorKind::cancelled) {
        return;
      }
      handler_.reject(exchange, head.error());
      break;
    }
    connection.set_idle(false);
    if (++requests_ <= kMaxRequests) {
      handler_.serve(exchange);
    } else {
      handler_.reject(exchange,
                      {ErrorKind::throttled,
                       format_text("{} requests are in progress, which is the limit", kMaxRequests)});
    }
    --requests_;
  } while (exchange.is_keep_alive());
  connection.set_idle(true);
  connection.lingering_close();
}

}  // namespace feedline::http
