#pragma once

#include <openssl/types.h>

#include <memory>
#include <span>
#include <string_view>

#include "objects.h"

namespace feedline::bucket {

using TlsContext = std::shared_ptr<SSL_CTX>;

/// `pem_file` holds a certificate and its key. Returns null if it doesn't.
TlsContext make_tls_context(const std::string& pem_file);

/// A client's blocking socket, with or without TLS. Each call fails once the client has gone.
class Connection {
 public:
  explicit Connection(const Fd& socket) : socket_(socket) {}

  [[nodiscard]] const Fd& socket() const { return socket_; }

  /// Waits for the client's first byte, and says whether it begins a TLS handshake.
  [[nodiscard]] bool wants_tls() const;
  bool start_tls(const TlsContext& context);

  /// Returns how many bytes have come, or 0 at the end.
  std::size_t receive_some(std::span<char> buffer);
  bool receive_all(std::span<char> buffer);

  /// With `has_more`, the bytes may be held back until the next call.
  bool send(std::string_view bytes, bool has_more = false);
  bool send(const FileRange& range);

 private:
  const Fd& socket_;
  std::shared_ptr<SSL> tls_;
};

}  // namespace feedline::bucket
