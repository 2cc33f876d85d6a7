#include "frontends/grpc/grpc_socket_server.h"

#include <grpcpp/passive_listener.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include "net/acceptor.h"

namespace feedline::rpc {
namespace {

struct SocketServer {
  SocketServer() = default;
  SocketServer(SocketServer&&) = delete;
  ~SocketServer() {
    acceptor.reset();
    if (server) {
      server->Shutdown(WallClock::now());
    }
  }

  std::vector<std::shared_ptr<grpc::Service>> services;
  std::unique_ptr<grpc::experimental::PassiveListener> listener;
  std::unique_ptr<grpc::Server> server;
  std::optional<Acceptor> acceptor;
};

grpc::StatusCode code_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage:
      return grpc::INVALID_ARGUMENT;
    case ErrorKind::not_found:
      return grpc::NOT_FOUND;
    case ErrorKind::denied:
    case ErrorKind::expired:
      return grpc::PERMISSION_DENIED;
    case ErrorKind::exists:
      return grpc::ALREADY_EXISTS;
    case ErrorKind::not_empty:
      return grpc::FAILED_PRECONDITION;
    case ErrorKind::unavailable:
    case ErrorKind::throttled:
      return grpc::UNAVAILABLE;
    case ErrorKind::no_space:
      return grpc::RESOURCE_EXHAUSTED;
    case ErrorKind::cancelled:
      return grpc::CANCELLED;
    default:
      return grpc::INTERNAL;
  }
}

}  // namespace

Result<std::shared_ptr<void>> serve_socket(std::vector<std::shared_ptr<grpc::Service>> services,
                                           Fd listener) {
  auto self = std::make_shared<SocketServer>();
  self->services = std::move(services);
  grpc::ServerBuilder builder;
  builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), self->listener);
  // The node's own programs may ping as they please.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  for (const auto& service : self->services) {
    builder.RegisterService(service.get());
  }
  self->server = builder.BuildAndStart();
  if (!self->server) {
    return fail(ErrorKind::failed, "cannot start gRPC");
  }
  self->acceptor.emplace(std::move(listener), [&passive = *self->listener](Fd connection) {
    std::ignore = passive.AcceptConnectedFd(connection.release());
  });
  return self;
}

grpc::Status status_of(const Result<>& outcome) {
  return outcome ? grpc::Status() : grpc::Status(code_for(outcome.error().kind), outcome.error().message);
}

}  // namespace feedline::rpc
