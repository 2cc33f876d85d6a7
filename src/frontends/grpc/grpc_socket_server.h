// This folder serves gRPC to the programs of a node (containerd and the kubelet), over a Unix socket that
// only its owner can open.
#pragma once

#include <grpcpp/server_context.h>

#include <memory>
#include <vector>

#include "base/cancel.h"
#include "os/fd.h"

namespace grpc {
class Service;
}

namespace feedline::rpc {

/// Serves until the result is destroyed.
Result<std::shared_ptr<void>> serve_socket(std::vector<std::shared_ptr<grpc::Service>> services, Fd listener);

grpc::Status status_of(const Result<>& outcome);

inline Cancel cancel_of(const grpc::ServerContext& call) {
  return [&call] { return call.IsCancelled(); };
}

}  // namespace feedline::rpc
