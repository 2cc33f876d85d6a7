#pragma once

#include "cluster/rpc/peer_messages.h"
#include "os/fd.h"

namespace feedline::cluster {

/// Writes the response to a peer's request. Only `cancel` is thread-safe.
class PeerResponseWriter {
 public:
  virtual ~PeerResponseWriter() = default;

  Result<> send(const PeerMessage& message) { return send(message, ""); }
  virtual Result<> send(const PeerMessage& message, std::string_view raw) = 0;
  virtual Result<> send(const PeerMessage& message, const Fd& file, std::uint64_t position,
                        std::uint64_t size) = 0;

  /// Becomes true when the requester has hung up, or the response has stalled for too long.
  [[nodiscard]] virtual const Cancel& cancel() const = 0;
};

}  // namespace feedline::cluster
