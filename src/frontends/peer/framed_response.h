#pragma once

#include <mutex>

#include "cluster/rpc/peer_response_writer.h"
#include "frontends/http/exchange.h"

namespace feedline::peer {

/// The response to one request of a peer, as frames in the body of an HTTP response.
class FramedResponse final : public cluster::PeerResponseWriter {
 public:
  struct Options {
    Duration stall_timeout;  ///< The response is abandoned after this long with nothing to send.
    bool buffers_frames;     ///< Send small frames together, since the next one follows quickly.
    std::atomic<std::uint64_t>& sent_bytes;  ///< Counts the bytes of the messages.
  };

  /// `request` is the encrypted request, and must outlive this object.
  FramedResponse(http::Exchange& exchange, const Cipher& cipher, std::string_view request, Options options)
      : exchange_(exchange), cipher_(cipher), request_(request), options_(options) {}

  Result<> send(const cluster::PeerMessage& message, std::string_view raw) override;
  Result<> send(const cluster::PeerMessage& message, const Fd& file, std::uint64_t position,
                std::uint64_t size) override;
  [[nodiscard]] const Cancel& cancel() const override { return cancel_; }

  Result<> finish();

  /// Sends a heartbeat if one is due. Another thread calls it, and it never blocks.
  void send_heartbeat();

 private:
  void buffer_message(const cluster::PeerMessage& message, std::uint64_t raw_bytes);
  Result<> flush_if_due();

  /// Sends the buffer. `more` then sends another `more_bytes` in the same HTTP chunk.
  Result<> flush(std::uint64_t more_bytes = 0, const std::function<Result<>()>& more = {});

  http::Exchange& exchange_;
  const Cipher& cipher_;
  const std::string_view request_;
  const Options options_;
  std::string buffer_;
  std::uint64_t frames_ = 0;
  std::atomic<bool> is_abandoned_ = false;
  const Cancel cancel_ = [this] { return is_abandoned_.load(); };

  // Guards the connection and the two times. It is a std::mutex for the try-lock in `send_heartbeat`.
  std::mutex mutex_;
  Instant last_progress_ = SteadyClock::now();
  Instant last_send_ = last_progress_;
};

}  // namespace feedline::peer
