#include "frontends/http/server.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/socket.h"

namespace feedline::http {
namespace {

constexpr Duration kWatchInterval = 200ms;

}  // namespace

Server::Server(Fd listener, Certificate certificate, Service& service)
    : listener_(std::move(listener)),
      certificate_(std::move(certificate)),
      service_(service),
      acceptor_([this](const std::stop_token& stop) { accept(stop); }) {}

Server::~Server() {
  acceptor_ = {};
  {
    const MutexLock lock(mutex_);
    std::ranges::for_each(connections_, &Connection::cut_off);
  }
  threads_.join();
}

void Server::accept(const std::stop_token& stop) {
  for (Instant watched; !stop.stop_requested();) {
    if (poll_one(listener_, POLLIN, kWatchInterval) != 0) {
      if (Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); socket) {
        admit(std::move(socket));
      } else if (errno == EMFILE || errno == ENFILE) {
        std::this_thread::sleep_for(kCancelPoll);
      }
    }
    if (const Instant now = SteadyClock::now(); now - watched >= kWatchInterval) {
      watched = now;
      const MutexLock lock(mutex_);
      std::ranges::for_each(connections_, [&](Connection& connection) { connection.enforce_deadline(now); });
    }
  }
}

void Server::admit(Fd socket) {
  const MutexLock lock(mutex_);
  if (connections_.size() >= kMaxConnections) {
    const auto standing = [](const Connection& connection) {
      return std::tuple(connection.idle_since() == Instant::max(), connection.is_trusted(),
                        connection.idle_since());
    };
    Connection& victim = *std::ranges::min_element(connections_, {}, standing);
    if (victim.idle_since() == Instant::max()) {
      return;
    }
    victim.cut_off();
  }
  const auto connection = connections_.emplace(connections_.end(), std::move(socket), certificate_);
  const bool spawned = threads_.spawn([this, connection] {
    converse(*connection);
    const MutexLock ended(mutex_);
    connections_.erase(connection);
  });
  if (!spawned) {
    connections_.erase(connection);
  }
}

void Server::converse(Connection& connection) {
  wake_without_preempting();  // A client on this machine sends its other requests first.
  Exchange exchange(connection);
  do {
    if (const Result<> head = exchange.next(); !head) {
      if (head.error().kind == ErrorKind::cancelled) {
        return;
      }
      service_.refuse(exchange, head.error());
      break;
    }
    connection.set_idle(false);
    if (++requests_ <= kMaxRequests) {
      service_.serve(exchange);
    } else {
      service_.refuse(exchange,
                      {ErrorKind::throttled,
                       format_text("{} requests are in progress, which is the limit", kMaxRequests)});
    }
    --requests_;
  } while (exchange.goes_on());
  connection.set_idle(true);
  connection.finish();
}

}  // namespace feedline::http
