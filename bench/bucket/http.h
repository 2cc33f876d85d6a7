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
  std::string_view body;  ///< Holds until the next request.
  Instant body_start_time;
};

/// What a connection keeps from one request to the next.
struct ConnectionBuffers {
  std::string pending;  ///< What was received past the last request.
  std::string body;
};

/// Nothing once the client has gone.
std::optional<Request> receive_request(const Fd& socket, ConnectionBuffers& buffers);

/// `headers` are whole lines.
std::string response_head(int status, std::uint64_t length, std::string_view headers = "");

}  // namespace feedline::bucket
