// Arrow's own Flight server can neither take over a connection nor return OUT_OF_RANGE, so this one uses gRPC
// directly.
#include "frontends/flight/flight_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/passive_listener.h>

#include "base/log.h"
#include "frontends/flight/flight_service.h"

namespace feedline::flight {
namespace {

constexpr int kMaxCalls = 1024;

/// Enough for a ticket that picks a million rows.
constexpr int kMaxRequestBytes = 9 * kMiB;

constexpr int kIdleTimeoutMilliseconds = 300'000;

/// If a client's machine dies, its thread and its table are released after this interval plus gRPC's 20 s
/// timeout.
constexpr int kKeepAliveMilliseconds = 60'000;

Result<std::shared_ptr<grpc::ServerCredentials>> credentials_of(const FlightServer::Options& options) {
  if (options.tls_cert.empty()) {
    return grpc::InsecureServerCredentials();
  }
  grpc::SslServerCredentialsOptions tls;
  const std::string key = FL_TRY(read_file(options.tls_key, kMiB));
  tls.pem_key_cert_pairs.push_back(
      {.private_key = key, .cert_chain = FL_TRY(read_file(options.tls_cert, kMiB))});
  return grpc::SslServerCredentials(tls);
}

}  // namespace

struct FlightServer::GrpcState {
  PendingConnections pending;
  std::unique_ptr<FlightService> service;
  std::unique_ptr<grpc::experimental::PassiveListener> listener;
  std::unique_ptr<grpc::Server> server;
};

FlightServer::FlightServer() : state_(std::make_unique<GrpcState>()) {}

FlightServer::~FlightServer() {
  if (state_->server) {
    state_->server->Shutdown(WallClock::now());
  }
}

Result<std::unique_ptr<FlightServer>> FlightServer::start(table::TableProvider& tables,
                                                          const Options& options) {
  std::unique_ptr<FlightServer> self(new FlightServer());
  GrpcState& state = *self->state_;
  state.service = std::make_unique<FlightService>(tables, state.pending, options);
  grpc::ServerBuilder builder;
  builder.experimental().AddPassiveListener(FL_TRY(credentials_of(options)), state.listener);
  builder.RegisterService(state.service.get());
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxCalls));
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleTimeoutMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepAliveMilliseconds);
  // Clients ping to notice a member that is frozen.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  state.server = builder.BuildAndStart();
  if (!state.server) {
    return fail(ErrorKind::failed, "cannot start the Flight server. Check --tls-cert and --tls-key");
  }
  return self;
}

void FlightServer::adopt(Fd connection) {
  if (const Result<> added = state_->pending.add(connection); !added) {
    if (added.error().kind != ErrorKind::cancelled) {
      log::warning("{}", added.error().message);
    }
    return;
  }
  if (const absl::Status status = state_->listener->AcceptConnectedFd(connection.release()); !status.ok()) {
    log::warning("cannot take a Flight connection: {}", status.ToString());
  }
}

Result<std::string> do_action(const std::string& host_and_port, const std::string& type,
                              const std::string& body, Duration timeout) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto channel =
      grpc::CreateCustomChannel(host_and_port, grpc::InsecureChannelCredentials(), arguments);
  grpc::ClientContext context;
  context.set_deadline(WallClock::now() + timeout);
  wire::Action action;
  action.set_type(type);
  action.set_body(body);
  wire::ActionResult result;
  const grpc::Status status = grpc::internal::BlockingUnaryCall<wire::Action, wire::ActionResult>(
      channel.get(), {kDoActionMethod, grpc::internal::RpcMethod::NORMAL_RPC}, &context, action, &result);
  return status.ok() ? Result<std::string>(result.body())
                     : fail(ErrorKind::unavailable, "{}", status.error_message());
}

}  // namespace feedline::flight
