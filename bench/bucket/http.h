// As much of HTTP/1.1 as S3 clients need.
#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "objects.h"

namespace feedline::bucket {

struct Request {
  std::string method;
  std::string path;  ///< Decoded, without its first slash.
  Query query;
  Query headers;          ///< Names are in lower case.
  std::string_view body;  ///< Valid until the next request.
  Instant body_start_time;
};

/// The buffers that a connection reuses from one request to the next.
struct ConnectionBuffers {
  std::string pending;  ///< Bytes that were received after the end of the last request.
  std::string body;
};

/// Returns nothing once the client has closed the connection.
std::optional<Request> receive_request(const Fd& socket, ConnectionBuffers& buffers);

/// `headers` are whole lines.
std::string response_head(int status, std::uint64_t length, std::string_view headers = "");

}  // namespace feedline::bucket
