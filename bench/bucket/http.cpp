#include "http.h"

#include <array>

#include "base/text.h"
#include "base/units.h"

namespace feedline::bucket {
namespace {

bool receive_more(Connection& connection, std::string& pending) {
  std::array<char, 16 * kKiB> buffer;  // NOLINT(*-member-init)
  const std::size_t count = connection.receive_some(buffer);
  pending.append(buffer.data(), count);
  return count > 0;
}

std::pair<std::string_view, std::string_view> split_once(std::string_view text, char separator) {
  const std::size_t at = std::min(text.find(separator), text.size());
  return {text.substr(0, at), text.substr(std::min(at + 1, text.size()))};
}

}  // namespace

std::shared_ptr<std::string> BodyBuffers::borrow(std::size_t size) {
  std::shared_ptr<std::string> buffer(new std::string, [this](std::string* returned) {
    const std::unique_ptr<std::string> owned(returned);
    const MutexLock lock(mutex_);
    spare_.push_back(std::move(*owned));
  });
  if (const MutexLock lock(mutex_); !spare_.empty()) {
    buffer->swap(spare_.back());
    spare_.pop_back();
  }
  buffer->resize(std::max(buffer->size(), size));
  return buffer;
}

std::optional<Request> receive_request(Connection& connection, std::string& pending, BodyBuffers& buffers) {
  while (!pending.contains("\r\n\r\n")) {
    if (!receive_more(connection, pending)) {
      return std::nullopt;
    }
  }
  const std::size_t head_size = pending.find("\r\n\r\n") + 4;
  const auto [first_line, header_lines] = split_once(std::string_view(pending).substr(0, head_size), '\n');
  const auto [method, rest] = split_once(first_line, ' ');
  // AWS's CRT client sends the whole URL.
  const auto [path, query] = split_once(
      split_once(rest.substr(rest.starts_with("http://") ? rest.find("//") + 2 : 0), ' ').first, '?');
  Request request{.method = std::string(method), .path = form_decode(split_once(path, '/').second)};
  for (const std::string_view pair : split(query, '&')) {
    request.query[form_decode(split_once(pair, '=').first)] = form_decode(split_once(pair, '=').second);
  }
  for (const std::string_view line : split(header_lines, '\n')) {
    request.headers[lower_case(split_once(line, ':').first)] = trim(split_once(line, ':').second);
  }
  const std::size_t size = parse_number<std::size_t>(request.headers["content-length"]).value_or(0);
  if (request.headers["expect"] == "100-continue") {
    connection.send("HTTP/1.1 100 Continue\r\n\r\n");
  }
  request.body_start_time = SteadyClock::now();
  pending.erase(0, head_size);
  if (size == 0) {
    return request;
  }
  request.body_buffer = buffers.borrow(size);
  const std::span<char> body(request.body_buffer->data(), size);
  const std::size_t already_received = pending.copy(body.data(), size);
  pending.erase(0, already_received);
  if (!connection.receive_all(body.subspan(already_received))) {
    return std::nullopt;
  }
  request.body = std::string_view(body);
  return request;
}

std::string response_head(int status, std::uint64_t length, std::string_view headers) {
  return format_text("HTTP/1.1 {} -\r\nContent-Length: {}\r\n{}\r\n", status, length, headers);
}

}  // namespace feedline::bucket
