#pragma once

#include <mutex>

#include "cluster/rpc/peer_response_writer.h"
#include "frontends/http/exchange.h"

namespace feedline::peer {

/// The answer to one question of another member, as frames in the body of a response.
class FramedResponse final : public cluster::PeerResponseWriter {
 public:
  struct Options {
    Duration stall_timeout;  ///< With nothing to send for so long, it is given up.
    bool buffers_frames;     ///< Small frames wait for each other, since the next is never long in coming.
  };

  /// `question` is the sealed one, and must outlive this.
  FramedResponse(http::Exchange& exchange, const Cipher& cipher, std::string_view request, Options options)
      : exchange_(exchange), cipher_(cipher), request_(request), options_(options) {}

  Result<> send(const cluster::PeerMessage& message) override { return send(message, ""); }
  Result<> send(const cluster::PeerMessage& message, std::string_view raw) override;
  Result<> send(const cluster::PeerMessage& message, const Fd& file, std::uint64_t position,
                std::uint64_t size) override;
  [[nodiscard]] const Cancel& cancel() const override { return cancel_; }

  Result<> finish();

  /// Sends a heartbeat if one is due. Another thread calls it, and it doesn't wait.
  void send_heartbeat();

 private:
  void buffer_message(const cluster::PeerMessage& message, std::uint64_t raw_bytes);
  Result<> flush_if_due();

  /// `more` sends so many bytes after those that are gathered.
  Result<> flush(std::uint64_t more_bytes = 0, const std::function<Result<>()>& more = {});

  http::Exchange& exchange_;
  const Cipher& cipher_;
  const std::string_view request_;
  const Options options_;
  std::string buffer_;
  std::uint64_t frames_ = 0;
  std::atomic<bool> is_abandoned_ = false;
  const Cancel cancel_ = [this] { return is_abandoned_.load(); };

  std::mutex mutex_;  // Guards the connection, and these two.
  Instant last_progress_ = SteadyClock::now();
  Instant last_send_ = last_progress_;
};

}  // namespace feedline::peer
