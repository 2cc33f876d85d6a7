#pragma once

#include "app/supervisor/predecessor.h"

namespace feedline {

/// The listening sockets of the S3 endpoint, Flight and the snapshotter. The supervisor holds them, so that
/// during a restart clients wait for the next worker and are not refused.
struct ListeningSockets {
  Fd socket;
  Fd flight_socket;
  Fd snapshotter_socket;  ///< Invalid without --snapshotter.
  EndpointInfo endpoint;

  [[nodiscard]] std::vector<int> descriptors() const;
};

/// The clients' credentials and the ports are chosen at the first start, and saved in the state folder. An
/// inherited socket is kept if its setting is unchanged.
Result<ListeningSockets> open_listening_sockets(const DaemonHome& home, const Settings& settings,
                                                Inheritance& inherited);

}  // namespace feedline
