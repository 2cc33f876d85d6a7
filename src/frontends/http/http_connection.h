#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "base/clock.h"
#include "os/fd.h"

struct ssl_st;
struct ssl_ctx_st;

namespace feedline::http {

/// A server's certificate and key.
using Certificate = std::shared_ptr<ssl_ctx_st>;
Result<Certificate> load_certificate(const std::string& chain_file, const std::string& key_file);

/// A client's socket, with or without TLS. Its calls block without a timeout of their own, which saves system
/// calls. The server's accept thread enforces the deadlines.
class Connection {
 public:
  /// `certificate` may be null.
  Connection(Fd socket, const Certificate& certificate);
  Connection(Connection&&) = delete;

  // These are for the connection's own thread, and fail as `cancelled` once the client has gone.
  Result<std::size_t> receive(std::span<char> buffer, Instant deadline);
  Result<> send(std::string_view first, std::string_view second = "");
  Result<> send_file(const Fd& file, std::uint64_t offset, std::uint64_t size);
  [[nodiscard]] bool can_send_files() const { return !tls_; }

  /// Returns false if the client has neither sent anything nor hung up within `timeout`.
  bool await_input(Duration timeout);
  [[nodiscard]] const Fd& socket() const { return socket_; }

  /// Stops sending and briefly discards input, since closing with unread bytes would make the client lose the
  /// last response.
  void lingering_close();

  /// An authenticated connection may be kept alive, and is the last to be closed when the server is full.
  void mark_authenticated() { authenticated_ = true; }
  void set_idle(bool idle) { idle_since_ = idle ? SteadyClock::now() : Instant::max(); }

  // Any thread may call these.
  [[nodiscard]] bool is_authenticated() const { return authenticated_; }
  [[nodiscard]] Instant idle_since() const { return idle_since_; }
  [[nodiscard]] bool has_timed_out() const { return timed_out_; }
  [[nodiscard]] bool has_hung_up() const;
  [[nodiscard]] bool is_writable() const;
  void enforce_deadline(Instant now);
  void disconnect();

 private:
  /// Makes one blocking call, which returns a count of bytes. At the deadline, the socket is shut down in
  /// `direction`.
  Result<std::size_t> call_with_deadline(Instant deadline, int direction, const auto& call);

  const Fd socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  std::atomic<Instant> deadline_ = Instant::max();
  std::atomic<int> shutdown_direction_ = 0;
  std::atomic<Instant> idle_since_ = SteadyClock::now();
  std::atomic<bool> timed_out_ = false;
  std::atomic<bool> authenticated_ = false;
};

}  // namespace feedline::http
