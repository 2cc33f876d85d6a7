#pragma once

#include <functional>
#include <optional>

#include "base/cancel.h"
#include "frontends/http/http_connection.h"
#include "net/http_headers.h"

namespace feedline::http {

inline constexpr std::size_t kMaxHeadBytes = 16'384;

/// Clients reuse an idle connection for about a minute. Closing it earlier could cost them a retry.
inline constexpr Duration kIdleTimeout = 2min;

struct Request {
  std::string method;
  std::string target;  ///< The path and the query, as they were sent.
  HttpHeaders headers;

  [[nodiscard]] std::string_view header(std::string_view name) const { return value_of(headers, name); }
};

/// Reads the HTTP/1.1 requests of one connection, one at a time, and sends the response to each.
class Exchange {
 public:
  explicit Exchange(Connection& connection);
  Exchange(Exchange&&) = delete;
  ~Exchange();

  /// Waits for the next request line and headers. This and `read_body` fail as `cancelled` if the client has
  /// gone, `usage` if the request is malformed, `too_large` if the head is too large, and `unavailable` on a
  /// timeout.
  Result<> read_request_head();

  [[nodiscard]] const Request& request() const { return request_; }
  Result<> read_body(const std::function<Result<>(std::string_view data)>& sink);

  /// `headers` are whole lines. Without a length, closing the connection ends the body. `start` is the first
  /// part of the body, and is omitted in response to a HEAD.
  Result<> begin_response(int status, std::string_view headers, std::optional<std::uint64_t> length,
                          std::string_view start = "");
  Result<> respond(int status, std::string_view headers, std::string_view body = "") {
    return begin_response(status, headers, body.size(), body);
  }

  /// Sends a 200 response in chunked transfer encoding, which keeps the connection alive. An HTTP chunk
  /// consists of `start`, and then `more` bytes that the caller sends.
  Result<> send_http_chunk(std::string_view start, std::uint64_t more = 0);

  /// Sends a last chunk, unless it is empty, and the end of the response with it.
  Result<> end_http_chunks(std::string last);

  [[nodiscard]] bool has_begun_response() const { return has_begun_response_; }

  /// Closes the connection after this request, since nothing else tells the client that a response is
  /// incomplete.
  void abort_response() { keep_alive_ = false; }
  [[nodiscard]] bool is_keep_alive() const { return keep_alive_ && has_begun_response_; }

  /// Whether some of the next request has been received already.
  [[nodiscard]] bool has_unread_input() const { return !unparsed_.empty(); }

  Connection& connection() { return connection_; }

  /// Whether the client has gone.
  [[nodiscard]] const Cancel& cancel() const { return cancel_; }

 private:
  class Parser;

  std::string begin_http_chunk(std::uint64_t size);
  std::string response_head(int status, std::string_view headers, bool is_framed);

  /// Feeds bytes to the parser until `done`.
  Result<> parse(const std::function<bool()>& done, const std::function<Instant()>& deadline);

  Connection& connection_;
  const Cancel cancel_;
  std::unique_ptr<Parser> parser_;
  Request request_;
  std::vector<char> buffer_;
  std::string_view unparsed_;
  bool has_begun_response_ = false;
  bool keep_alive_ = false;
  WallTime date_time_;
  std::string date_;
};

}  // namespace feedline::http
