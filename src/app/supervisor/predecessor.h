// Takes the mounts and the listening sockets over from a running supervisor.
//
// The successor connects as a worker, since a supervisor of any release hands a worker all that it holds. It
// then kills the predecessor, which would unmount everything if it were asked to stop. To readers and clients
// this is a restart of the worker.
#pragma once

#include "control/control_channel.h"

namespace feedline {

struct InheritedMount {
  AttachMount attach;
  std::vector<Fd> descriptors;  ///< As KernelConnection::descriptors orders them.
};

/// What a supervisor inherits. It is empty if there was no predecessor.
struct Inheritance {
  Settings settings;
  std::vector<InheritedMount> mounts;
  std::vector<Fd> sockets;  ///< As ListeningSockets::descriptors orders them.
};

/// A running supervisor, which has no worker while this lives. Unless it is ended, it then goes on as before.
class Predecessor {
 public:
  /// Fails as `not_found` if no supervisor is running.
  static Result<Predecessor> connect(const DaemonHome& home);

  Inheritance& inheritance() { return inheritance_; }

  /// Kills the predecessor, and returns the daemon's lock.
  Result<Fd> end(const DaemonHome& home);

 private:
  Predecessor(ControlChannel channel, pid_t pid) : channel_(std::move(channel)), pid_(pid) {}

  Result<> receive_inheritance(const Cancel& cancel);

  ControlChannel channel_;
  std::optional<ControlChannel> last_command_;  // It gets no response, so no command is sent to this process.
  pid_t pid_;
  Inheritance inheritance_;
};

}  // namespace feedline
