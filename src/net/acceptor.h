#pragma once

#include <functional>
#include <thread>

#include "os/fd.h"

namespace feedline {

/// Accepts TCP connections on a thread of its own, until destroyed. They neither block nor delay small
/// writes.
class Acceptor {
 public:
  Acceptor(Fd listener, std::function<void(Fd connection)> on_connection);

 private:
  std::jthread thread_;
};

}  // namespace feedline
