#include "control/control_channel.h"

#include <poll.h>

#include "base/packing.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

/// The largest message is a preload with its list of paths.
constexpr std::uint64_t kMaxMessageBytes = 256 * kMiB;

struct ControlFrameHeader {
  std::uint32_t version;
  std::uint32_t size;
};

}  // namespace

Result<> ControlChannel::send(const Message& message, std::span<const int> descriptors) const {
  const std::string body = encode_message(message);
  const ControlFrameHeader header{.version = kProtocolVersion,
                                  .size = static_cast<std::uint32_t>(body.size())};
  return send_all(socket_, pack(header) + body, descriptors);
}

Result<Message> ControlChannel::receive(const Cancel& cancel) {
  ControlFrameHeader header{};
  FL_TRY(receive_all(socket_, {reinterpret_cast<char*>(&header), sizeof header}, descriptors_, cancel));
  if (header.version != kProtocolVersion) {
    return fail(ErrorKind::failed,
                "the running daemon is of another release. Stop it with that release's `feedline stop`");
  }
  if (header.size > kMaxMessageBytes) {
    return fail(ErrorKind::too_large, "a message is larger than the limit of {}",
                format_size(kMaxMessageBytes));
  }
  std::string body(header.size, '\0');
  FL_TRY(receive_all(socket_, body, descriptors_, cancel));
  return decode_message(body);
}

Result<Message> ControlChannel::call(const Message& command, const Cancel& cancel,
                                     std::span<const int> descriptors, const OnProgress& on_progress) {
  Result<Message> response = send(command, descriptors).and_then([&] { return receive(cancel); });
  while (response && std::holds_alternative<Progress>(*response)) {
    on_progress(std::get<Progress>(*response));
    response = cancel() ? cancelled() : receive(cancel);
  }
  return response;
}

bool ControlChannel::is_closed() const {
  return poll_one(socket_, POLLRDHUP, 0s) != 0;
}

}  // namespace feedline
