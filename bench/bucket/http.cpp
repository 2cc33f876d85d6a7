#include "http.h"

#include <sys/socket.h>

#include <array>

#include "base/units.h"
#include "os/unix_socket.h"

namespace feedline::bucket {
namespace {

bool receive_more(const Fd& socket, std::string& pending) {
  std::array<char, 16 * kKiB> buffer;  // NOLINT(*-member-init)
  const ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
  pending.append(buffer.data(), std::max<ssize_t>(count, 0));
  return count > 0;
}

std::pair<std::string_view, std::string_view> split_once(std::string_view text, char separator) {
  const std::size_t at = std::min(text.find(separator), text.size());
  return {text.substr(0, at), text.substr(std::min(at + 1, text.size()))};
}

}  // namespace

std::optional<Request> receive_request(const Fd& socket, ConnectionBuffers& buffers) {
  std::string& pending = buffers.pending;
  while (!pending.contains("\r\n\r\n")) {
    if (!receive_more(socket, pending)) {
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
    std::ignore = send_all(socket, "HTTP/1.1 100 Continue\r\n\r\n");
  }
  request.body_start_time = SteadyClock::now();
  buffers.body.resize(std::max(buffers.body.size(), size));
  const std::size_t already_received = pending.copy(buffers.body.data(), size, head_size);
  pending.erase(0, head_size + already_received);
  if (already_received < size && std::cmp_not_equal(::recv(socket.get(), &buffers.body[already_received],
                                                           size - already_received, MSG_WAITALL),
                                                    size - already_received)) {
    return std::nullopt;
  }
  request.body = std::string_view(buffers.body).substr(0, size);
  return request;
}

std::string response_head(int status, std::uint64_t length, std::string_view headers) {
  return format_text("HTTP/1.1 {} -\r\nContent-Length: {}\r\n{}\r\n", status, length, headers);
}

}  // namespace feedline::bucket
