#pragma once

#include <atomic>
#include <memory>

#include "base/buffer.h"
#include "base/memory_budget.h"
#include "base/mutex.h"
#include "cluster/rpc/peer_messages.h"
#include "net/http_client.h"

namespace feedline::cluster {

/// Sends requests to one peer, and tracks whether that peer is up. Thread-safe.
class PeerClient {
 public:
  /// What the clients of all peers share.
  struct SharedState {
    const Cipher& cipher;
    MemoryBudget& buffers;
    std::string ca_file;
    std::atomic<std::uint64_t>& status_changes;  ///< Counts how often any peer has gone down or come up.
  };

  /// Receives each message of a response, with its raw bytes. An error ends the call.
  using Receiver = std::function<Result<>(PeerMessage message, Buffer raw)>;

  PeerClient(std::string url, SharedState shared) : url_(std::move(url)), shared_(std::move(shared)) {}

  /// A peer that can't be reached, or is silent for kPeerTimeout, is marked as down. If the peer is only too
  /// busy, the call is retried, and then fails as `throttled`.
  Result<> call(const PeerMessage& request, const Receiver& receiver, const Cancel& cancel);

  /// For a response that consists of one message.
  Result<PeerMessage> call_unary(const PeerMessage& request, const Cancel& cancel);

  /// A response marks the peer as up again, unless it is banned.
  Result<PingResponse> ping(const Cancel& cancel);

  /// Marks the peer as down, for at least `banned_for`.
  void set_down(const std::string& cause, Duration banned_for = 0s);

  /// Closes the connections if none has been used for a while.
  void close_idle_connections();

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] bool is_up() const { return is_up_; }
  [[nodiscard]] std::string problem() const;  ///< Empty while it is up.

 private:
  Result<> call_once(const std::string& encrypted, const Receiver& receiver, const Cancel& cancel);
  std::shared_ptr<HttpClient> http_client();

  const std::string url_;
  const SharedState shared_;
  std::atomic<bool> is_up_ = true;

  mutable Mutex mutex_;
  std::shared_ptr<HttpClient> http_client_ FL_GUARDED_BY(mutex_);
  Instant last_used_ FL_GUARDED_BY(mutex_);
  Instant banned_until_ FL_GUARDED_BY(mutex_);
  std::string problem_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
