#include "connection.h"

#include <openssl/ssl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <array>

#include "base/units.h"

namespace feedline::bucket {
namespace {

/// TLS records are gathered into writes of this size, as a network card gathers packets. Otherwise the client
/// would be woken for each record.
constexpr std::size_t kTlsWriteBytes = 64 * kKiB;

}  // namespace

TlsContext make_tls_context(const std::string& pem_file) {
  const TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  const bool is_loaded = SSL_CTX_use_certificate_chain_file(context.get(), pem_file.c_str()) == 1 &&
                         SSL_CTX_use_PrivateKey_file(context.get(), pem_file.c_str(), SSL_FILETYPE_PEM) == 1;
  return is_loaded ? context : nullptr;
}

bool Connection::wants_tls() const {
  char first = 0;
  return ::recv(socket_.get(), &first, 1, MSG_PEEK) == 1 && first == SSL3_RT_HANDSHAKE;
}

bool Connection::start_tls(const TlsContext& context) {
  if (!context) {
    return false;
  }
  tls_.reset(SSL_new(context.get()), SSL_free);
  BIO* buffered = BIO_push(BIO_new(BIO_f_buffer()), BIO_new_socket(socket_.get(), BIO_NOCLOSE));
  BIO_set_write_buffer_size(buffered, 2 * kTlsWriteBytes);
  SSL_set_bio(tls_.get(), BIO_new_socket(socket_.get(), BIO_NOCLOSE), buffered);
  return SSL_accept(tls_.get()) == 1;
}

std::size_t Connection::receive_some(std::span<char> buffer) {
  if (!tls_) {
    return std::max<ssize_t>(::recv(socket_.get(), buffer.data(), buffer.size(), 0), 0);
  }
  std::size_t count = 0;
  return SSL_read_ex(tls_.get(), buffer.data(), buffer.size(), &count) == 1 ? count : 0;
}

bool Connection::receive_all(std::span<char> buffer) {
  while (!buffer.empty()) {
    const std::size_t count =
        tls_ ? receive_some(buffer)
             : std::max<ssize_t>(::recv(socket_.get(), buffer.data(), buffer.size(), MSG_WAITALL), 0);
    if (count == 0) {
      return false;
    }
    buffer = buffer.subspan(count);
  }
  return true;
}

bool Connection::send(std::string_view bytes, bool has_more) {
  if (!tls_) {
    return std::cmp_equal(::send(socket_.get(), bytes.data(), bytes.size(), has_more ? MSG_MORE : 0),
                          bytes.size());
  }
  std::size_t count = 0;
  return SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &count) == 1 &&
         (has_more || BIO_flush(SSL_get_wbio(tls_.get())) == 1);
}

bool Connection::send(const FileRange& range) {
  const std::uint64_t end = range.offset + range.size;
  for (std::uint64_t offset = range.offset; offset < end;) {
    if (tls_) {
      std::array<char, kTlsWriteBytes> buffer;  // NOLINT(*-member-init)
      const std::size_t size = std::min<std::uint64_t>(buffer.size(), end - offset);
      if (!read_at(*range.file, {buffer.data(), size}, offset) || !send({buffer.data(), size})) {
        return false;
      }
      offset += size;
    } else {
      auto position = static_cast<off_t>(offset);
      if (::sendfile(socket_.get(), range.file->get(), &position, end - offset) <= 0) {
        return false;
      }
      offset = position;
    }
  }
  return true;
}

}  // namespace feedline::bucket
