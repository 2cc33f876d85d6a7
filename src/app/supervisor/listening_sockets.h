#pragma once

#include "control/control_messages.h"

namespace feedline {

/// The sockets of the endpoint, of Flight and of the snapshotter. The supervisor holds them, so that clients
/// wait for the next worker and are not refused.
struct ListeningSockets {
  Fd socket;
  Fd flight_socket;
  Fd snapshotter_socket;  ///< Or none.
  EndpointInfo endpoint;

  [[nodiscard]] std::vector<int> descriptors() const;
};

/// The clients' credentials are made once, and the ports are chosen once. All are kept in the home.
Result<ListeningSockets> open_listening_sockets(const DaemonHome& home, const Settings& settings);

}  // namespace feedline
