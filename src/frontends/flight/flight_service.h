#pragma once

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/sync_stream.h>

#include "flight.pb.h"
#include "frontends/flight/flight_server.h"
#include "frontends/flight/pending_connections.h"
#include "frontends/flight/tickets.h"

namespace feedline::flight {

inline constexpr const char* kDoActionMethod = "/arrow.flight.protocol.FlightService/DoAction";

/// Implements Flight's methods.
class FlightService : public grpc::Service {
 public:
  FlightService(table::TableProvider& tables, PendingConnections& pending, FlightServer::Options options);

 private:
  /// A call whose token has been accepted.
  struct CallContext {
    Cancel cancel;
    std::optional<std::string> only_table;  ///< Set if the token is valid for only one table.

    [[nodiscard]] Result<> check_access(const std::string& table) const;
  };

  /// The table and the rows that a descriptor names.
  struct Shard {
    std::shared_ptr<table::Table> table;
    table::RowRange rows;
  };

  template <class Response>
  using Writer = grpc::internal::WriterInterface<Response>;

  /// Registers a method. `Out` is the response, or a writer for a stream of responses.
  template <class In, class Response, class Out>
  void add_method(const char* name, Result<> (FlightService::*method)(const In&, Out&, const CallContext&));

  Result<> list_flights(const wire::Criteria& criteria, Writer<wire::Info>& out, const CallContext& call);
  Result<> get_info(const wire::Descriptor& descriptor, wire::Info& out, const CallContext& call);
  Result<> get_schema(const wire::Descriptor& descriptor, wire::SchemaResult& out, const CallContext& call);
  Result<> do_get(const wire::Ticket& ticket, Writer<grpc::ByteBuffer>& out, const CallContext& call);
  Result<> run_action(const wire::Action& action, wire::ActionResult& out, const CallContext& call);

  [[nodiscard]] std::optional<CallContext> authenticate(const grpc::ServerContext& context) const;
  Result<Shard> shard_of(const wire::Descriptor& descriptor, const CallContext& call);

  table::TableProvider& tables_;
  PendingConnections& pending_;
  const FlightServer::Options options_;
  const TicketCodec tickets_;
};

}  // namespace feedline::flight
