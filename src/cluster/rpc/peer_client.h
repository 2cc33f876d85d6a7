#pragma once

#include <atomic>
#include <memory>

#include "base/memory_budget.h"
#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"
#include "net/http_client.h"

namespace feedline::cluster {

/// The way to one other member, and how it has been answering. Thread-safe.
class PeerClient {
 public:
  /// What all links have in common.
  struct SharedState {
    const Cipher& cipher;
    MemoryBudget& buffers;
    std::string ca_file;
    std::atomic<std::uint64_t>& status_changes;  ///< Counts the times that any link has gone down or come up.
  };

  /// Receives each message of an answer, with its raw bytes. An error ends the call.
  using Receiver = std::function<Result<>(PeerMessage message, std::string raw)>;

  PeerClient(std::string url, SharedState shared) : url_(std::move(url)), shared_(std::move(shared)) {}

  /// A member that can't be reached, or falls silent, is down from then on. One that is only too busy for the
  /// question fails as `throttled`.
  Result<> call(const PeerMessage& request, const Receiver& receiver, const Cancel& cancel);

  /// For an answer of one message.
  Result<PeerMessage> call_unary(const PeerMessage& request, const Cancel& cancel);

  /// An answer makes it up again, unless it is being shunned.
  Result<PingResponse> ping(const Cancel& cancel);

  /// It stays down for at least so long.
  void set_down(const std::string& cause, Duration banned_for = 0s);

  /// Closes the connections if none has been used for a while.
  void close_idle_connections();

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] bool is_up() const { return is_up_; }
  [[nodiscard]] std::string problem() const;  ///< Empty while it is up.

 private:
  Result<> call_once(const std::string& encrypted, const Receiver& receiver, const Cancel& cancel);
  std::shared_ptr<HttpClient> client();

  const std::string url_;
  const SharedState shared_;
  std::atomic<bool> is_up_ = true;

  mutable Mutex mutex_;  // Guards all of the below.
  std::shared_ptr<HttpClient> client_;
  Instant last_used_;
  Instant banned_until_;
  std::string problem_;
};

}  // namespace feedline::cluster
