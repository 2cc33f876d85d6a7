#pragma once

#include <atomic>
#include <memory>

#include "base/buffer.h"
#include "base/memory_budget.h"
#include "base/mutex.h"
#include "cluster/rpc/peer_traffic.h"
#include "cluster/rpc/silence_limit.h"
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
    PeerTraffic& traffic;
    SilenceLimit& silence_limit;
  };

  /// Receives each message of a response, with its raw bytes. An error ends the call.
  using Receiver = std::function<Result<>(PeerMessage message, Buffer raw)>;

  PeerClient(std::string url, bool is_in_other_zone, SharedState shared)
      : url_(std::move(url)), is_in_other_zone_(is_in_other_zone), shared_(std::move(shared)) {}

  /// A peer that can't be reached, or is silent on all connections for the SilenceLimit, is marked as down. A
  /// call that it turns away is retried. That call, and one that stalls while the peer answers others, fail
  /// as `throttled`.
  Result<> call(const PeerMessage& request, const Receiver& receiver, const Cancel& cancel);

  /// For a response that consists of one message.
  Result<PeerMessage> call_unary(const PeerMessage& request, const Cancel& cancel);

  /// Like `call_unary`. It fails if the response is of another type, such as a Refusal.
  template <class Response>
  Result<Response> call_for(const PeerMessage& request, const Cancel& cancel) {
    PeerMessage response = FL_TRY(call_unary(request, cancel));
    auto* expected = std::get_if<Response>(&response);
    return expected != nullptr ? Result<Response>(std::move(*expected))
                               : fail(ErrorKind::failed, "it has refused the request");
  }

  /// A response marks the peer as up again, unless it is banned.
  Result<PingResponse> ping(const Cancel& cancel, const Ping& request = {});

  /// Marks the peer as down, for at least `banned_for`.
  void set_down(const std::string& cause, Duration banned_for = 0s);

  /// Closes the connections if none has been used for a while.
  void close_idle_connections();

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] bool is_up() const { return is_up_; }
  [[nodiscard]] std::string problem() const;  ///< Empty while it is up.
  [[nodiscard]] bool has_just_answered() const {
    return SteadyClock::now() - last_heard_.load() < shared_.silence_limit.get();
  }
  [[nodiscard]] Instant down_since() const { return down_since_; }  ///< Meaningless while it is up.

 private:
  /// How one attempt of a call has ended.
  enum class Outcome : std::uint8_t { final, turned_away, disconnected };

  Result<> call_once(const std::string& encrypted, const Receiver& receiver, const Cancel& cancel,
                     Outcome& outcome);
  std::shared_ptr<HttpClient> http_client();

  const std::string url_;
  const bool is_in_other_zone_;
  const SharedState shared_;
  std::atomic<bool> is_up_ = true;
  std::atomic<Instant> down_since_;
  std::atomic<Instant> last_heard_;  // On any connection.

  mutable Mutex mutex_;
  std::shared_ptr<HttpClient> http_client_ FL_GUARDED_BY(mutex_);
  Instant last_used_ FL_GUARDED_BY(mutex_);
  Instant banned_until_ FL_GUARDED_BY(mutex_);
  std::string problem_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::cluster
