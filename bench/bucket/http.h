// As much of HTTP/1.1 as S3 clients need.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "connection.h"

namespace feedline::bucket {

/// Lends out buffers for bodies, since fresh pages cost more than receiving their bytes. Thread-safe.
class BodyBuffers {
 public:
  /// The buffer has `size` bytes or more, and comes back when its last owner lets go.
  std::shared_ptr<std::string> borrow(std::size_t size);

 private:
  Mutex mutex_;
  std::vector<std::string> spare_ FL_GUARDED_BY(mutex_);
};

struct Request {
  std::string method;
  std::string path;  ///< Decoded, without its first slash.
  Query query;
  Query headers;          ///< Names are in lower case.
  std::string_view body;  ///< A part of `body_buffer`.
  std::shared_ptr<std::string> body_buffer;
  Instant body_start_time;
};

/// Returns nothing once the client has closed the connection. `pending` holds the bytes that were received
/// after the end of the last request.
std::optional<Request> receive_request(Connection& connection, std::string& pending, BodyBuffers& buffers);

/// `headers` are whole lines.
std::string response_head(int status, std::uint64_t length, std::string_view headers = "");

}  // namespace feedline::bucket
