#pragma once

#include <span>
#include <vector>

#include "control/control_messages.h"
#include "os/fd.h"

namespace feedline {

using OnProgress = std::function<void(const Progress& progress)>;
inline void ignore_progress(const Progress& /*progress*/) {}

/// Carries control messages over a Unix socket. One thread at a time may send, and one may receive.
class ControlChannel {
 public:
  explicit ControlChannel(Fd socket) : socket_(std::move(socket)) {}

  Result<> send(const Message& message, std::span<const int> descriptors = {}) const;

  /// Sends, and ignores a failure. It is for responses that the other side may have stopped waiting for.
  void try_send(const Message& message) const { std::ignore = send(message); }

  /// Fails as `unavailable` once the other side has gone.
  Result<Message> receive(const Cancel& cancel);

  /// Sends a command, passes each Progress to `on_progress`, and returns the final response.
  Result<Message> call(const Message& command, const Cancel& cancel, std::span<const int> descriptors = {},
                       const OnProgress& on_progress = ignore_progress);

  /// The file descriptors that arrived with the messages received so far.
  std::vector<Fd> take_descriptors() { return std::exchange(descriptors_, {}); }

  /// Whether the other side has closed the connection. Any thread may call it.
  [[nodiscard]] bool is_closed() const;

 private:
  Fd socket_;
  std::vector<Fd> descriptors_;
};

/// Unwraps a response of the expected type. A Failed response becomes its error.
template <class Type>
Result<Type> expect(Result<Message> response) {
  Message message = FL_TRY(std::move(response));
  if (const Failed* failed = std::get_if<Failed>(&message)) {
    return std::unexpected(failed->error);
  }
  if (Type* content = std::get_if<Type>(&message)) {
    return std::move(*content);
  }
  return fail(ErrorKind::failed, "an answer on the control socket is of the wrong kind");
}

}  // namespace feedline
