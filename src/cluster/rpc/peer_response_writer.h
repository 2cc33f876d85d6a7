#pragma once

#include "cluster/rpc/peer_messages.h"
#include "os/fd.h"

namespace feedline::cluster {

/// Where the answer to another member's question goes. It is for one thread, but for `cancel`.
class PeerResponseWriter {
 public:
  PeerResponseWriter() = default;
  PeerResponseWriter(PeerResponseWriter&&) = delete;
  virtual ~PeerResponseWriter() = default;

  virtual Result<> send(const PeerMessage& message) = 0;
  virtual Result<> send(const PeerMessage& message, std::string_view raw) = 0;
  virtual Result<> send(const PeerMessage& message, const Fd& file, std::uint64_t position,
                        std::uint64_t size) = 0;

  /// Whether the asker has gone, or has waited for too long.
  [[nodiscard]] virtual const Cancel& cancel() const = 0;
};

}  // namespace feedline::cluster
