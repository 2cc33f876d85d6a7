#pragma once

#include <functional>
#include <thread>

#include "os/fd.h"

namespace feedline {

/// Accepts TCP connections on its own thread, until destroyed. Each connection is non-blocking, and has
/// TCP_NODELAY set.
class Acceptor {
 public:
  Acceptor(Fd listener, std::function<void(Fd connection)> on_connection);

 private:
  std::jthread thread_;
};

}  // namespace feedline
