#include "frontends/http/http_server.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "os/machine.h"
#include "os/unix_socket.h"

namespace feedline::http {
namespace {

constexpr Duration kDeadlineCheckInterval = 200ms;

/// A peer that is reading sends its next request within this time, and so keeps its thread.
constexpr Duration kParkAfter = 20ms;

/// Parked connections may take this share of the process's descriptors.
constexpr std::size_t kParkedShare = 4;
constexpr std::size_t kMaxParked = 32'768;

}  // namespace

HttpServer::HttpServer(Fd listener, Certificate certificate, Handler& handler)
    : listener_(std::move(listener)),
      parked_events_(::epoll_create1(EPOLL_CLOEXEC)),
      certificate_(std::move(certificate)),
      handler_(handler),
      max_parked_(std::min(read_machine_size().max_descriptors / kParkedShare, kMaxParked)),
      acceptor_([this](const std::stop_token& stop) { accept_loop(stop); }) {}

HttpServer::~HttpServer() {
  acceptor_ = {};
  {
    const MutexLock lock(mutex_);
    std::ranges::for_each(connections_, &Connection::disconnect);
    std::ranges::for_each(of_peers_, &Connection::disconnect);
  }
  threads_.join();
}

void HttpServer::accept_loop(const std::stop_token& stop) {
  for (Instant last_check; !stop.stop_requested();) {
    std::array<pollfd, 2> events{
        {{.fd = listener_.get(), .events = POLLIN}, {.fd = parked_events_.get(), .events = POLLIN}}};
    ::poll(events.data(), events.size(), static_cast<int>(kDeadlineCheckInterval / 1ms));
    if (events[1].revents != 0) {
      resume_parked();
    }
    if (events[0].revents != 0) {
      if (Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); socket) {
        add_connection(std::move(socket));
      } else if (errno == EMFILE || errno == ENFILE) {
        std::this_thread::sleep_for(kCancelPoll);
      }
    }
    if (const Instant now = SteadyClock::now(); now - last_check >= kDeadlineCheckInterval) {
      last_check = now;
      enforce_deadlines(now);
    }
  }
}

void HttpServer::enforce_deadlines(Instant now) {
  const auto enforce = [&](Connection& connection) { connection.enforce_deadline(now); };
  const MutexLock lock(mutex_);
  std::ranges::for_each(connections_, enforce);
  std::ranges::for_each(of_peers_, enforce);
  while (!parked_.empty() && parked_.front().idle_since() < now - kIdleTimeout) {
    close_oldest_parked();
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
  start_thread(connections_, connections_.emplace(connections_.end(), std::move(socket), certificate_));
}

void HttpServer::start_thread(Connections& list, Connections::iterator connection) {
  if (!threads_.spawn([this, &list, connection] { serve_connection(&list, connection); })) {
    list.erase(connection);
  }
}

void HttpServer::serve_connection(Connections* list, Connections::iterator connection) {
  wake_without_preempting();  // Let a local client send its other requests first.
  bool is_idle_peer = false;
  {
    Exchange exchange(*connection);
    while (const std::optional<Traffic> traffic = serve_request(exchange)) {
      if (traffic != Traffic::peers) {
        continue;
      }
      if (const MutexLock lock(mutex_); list != &of_peers_) {
        of_peers_.splice(of_peers_.end(), *list, connection);
        list = &of_peers_;
      }
      is_idle_peer = !exchange.has_unread_input() && !connection->await_input(kParkAfter);
      if (is_idle_peer) {
        break;
      }
    }
  }
  const MutexLock lock(mutex_);
  if (is_idle_peer) {
    park(connection);
  } else {
    list->erase(connection);
  }
}

std::optional<Traffic> HttpServer::serve_request(Exchange& exchange) {
  Connection& connection = exchange.connection();
  if (const Result<> head = exchange.read_request_head()) {
    connection.set_idle(false);
    const Traffic traffic = handler_.traffic_of(exchange.request());
    std::atomic<unsigned>& requests = requests_.at(std::to_underlying(traffic));
    if (++requests <= kMaxRequests) {
      handler_.serve(exchange);
    } else {
      handler_.reject(exchange,
                      {ErrorKind::throttled,
                       format_text("{} requests are in progress, which is the limit", kMaxRequests)});
    }
    --requests;
    if (exchange.is_keep_alive()) {
      return traffic;
    }
  } else if (head.error().kind == ErrorKind::cancelled) {
    return std::nullopt;
  } else {
    handler_.reject(exchange, head.error());
  }
  connection.set_idle(true);
  connection.lingering_close();
  return std::nullopt;
}

void HttpServer::park(Connections::iterator connection) {
  const int socket = connection->socket().get();
  epoll_event event{.events = EPOLLIN, .data = {.fd = socket}};
  if (::epoll_ctl(parked_events_.get(), EPOLL_CTL_ADD, socket, &event) != 0) {
    of_peers_.erase(connection);
    return;
  }
  connection->set_idle(true);
  parked_.splice(parked_.end(), of_peers_, connection);
  parked_by_socket_[socket] = connection;
  if (parked_.size() > max_parked_) {
    close_oldest_parked();
  }
}

void HttpServer::resume_parked() {
  std::array<epoll_event, 64> events{};
  const MutexLock lock(mutex_);
  const int count = ::epoll_wait(parked_events_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const int socket = event.data.fd;
    const Connections::iterator connection = parked_by_socket_.extract(socket).mapped();
    ::epoll_ctl(parked_events_.get(), EPOLL_CTL_DEL, socket, nullptr);
    of_peers_.splice(of_peers_.end(), parked_, connection);
    start_thread(of_peers_, connection);
  }
}

void HttpServer::close_oldest_parked() {
  const int socket = parked_.front().socket().get();
  ::epoll_ctl(parked_events_.get(), EPOLL_CTL_DEL, socket, nullptr);
  parked_by_socket_.erase(socket);
  parked_.pop_front();
}

}  // namespace feedline::http
