#include "frontends/flight/flight_service.h"

#include <arrow/buffer.h>
#include <arrow/ipc/writer.h>
#include <arrow/type.h>
#include <grpcpp/support/method_handler.h>

#include "frontends/flight/frames.h"
#include "tables/request/table_token.h"
#include "tables/storage/gather.h"

namespace feedline::flight {
namespace {

constexpr int kPathDescriptor = 1;
constexpr std::string_view kBearer = "bearer ";

grpc::StatusCode code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage:
      return grpc::INVALID_ARGUMENT;
    case ErrorKind::out_of_range:
      return grpc::OUT_OF_RANGE;
    case ErrorKind::denied:
      return grpc::PERMISSION_DENIED;
    case ErrorKind::not_found:
      return grpc::NOT_FOUND;
    case ErrorKind::unavailable:
    case ErrorKind::throttled:
      return grpc::UNAVAILABLE;
    case ErrorKind::cancelled:
      return grpc::CANCELLED;
    default:
      return grpc::INTERNAL;
  }
}

Result<std::string> schema_bytes(const table::Table& table) {
  return FL_TRY(table::from_arrow(arrow::ipc::SerializeSchema(*table.schema())))->ToString();
}

Result<table::Schema> schema_of(const table::Table& table, const std::vector<int>& columns) {
  arrow::FieldVector fields;
  for (const int column : columns) {
    if (column < 0 || column >= table.schema()->num_fields() ||
        std::cmp_greater(columns.size(), table.schema()->num_fields())) {
      return fail(ErrorKind::usage, "the table has only {}",
                  count_of(table.schema()->num_fields(), "column"));
    }
    fields.push_back(table.schema()->field(column));
  }
  return arrow::schema(std::move(fields));
}

}  // namespace

/// Every method is registered as a stream in both directions, which looks the same on the wire. For any other
/// kind, gRPC would receive the whole request before the token could be checked.
template <class In, class Response, class Out>
void FlightService::add_method(const char* name,
                               Result<> (FlightService::*method)(const In&, Out&, const CallContext&)) {
  const auto serve = [method](FlightService* self, grpc::ServerContext* context,
                              grpc::ServerReaderWriter<Response, In>* stream) -> grpc::Status {
    const std::optional<CallContext> call = self->authenticate(*context);
    if (!call) {
      return {grpc::UNAUTHENTICATED,
              "send the header `authorization: Bearer $FEEDLINE_CLIENT_TOKEN`, as `feedline env` has it"};
    }
    self->pending_.mark_authenticated(context->peer());
    In in;
    if (!stream->Read(&in)) {
      return {grpc::INVALID_ARGUMENT, "the request is missing or malformed"};
    }
    Result<> result;
    if constexpr (std::is_same_v<Response, Out>) {
      Response response;
      result = (self->*method)(in, response, *call).transform([&] { stream->WriteLast(response, {}); });
    } else {
      result = (self->*method)(in, *stream, *call);
    }
    return result ? grpc::Status() : grpc::Status(code_of(result.error().kind), result.error().message);
  };
  AddMethod(new grpc::internal::RpcServiceMethod(
      name, grpc::internal::RpcMethod::BIDI_STREAMING,
      new grpc::internal::BidiStreamingHandler<FlightService, In, Response>(serve, this)));
}

FlightService::FlightService(table::TableProvider& tables, PendingConnections& pending,
                             FlightServer::Options options)
    : tables_(tables),
      pending_(pending),
      options_(std::move(options)),
      tickets_(options_.ticket_secret, options_.other_ticket_secret) {
  add_method<wire::Criteria, wire::Info>("/arrow.flight.protocol.FlightService/ListFlights",
                                         &FlightService::list_flights);
  add_method<wire::Descriptor, wire::Info>("/arrow.flight.protocol.FlightService/GetFlightInfo",
                                           &FlightService::get_info);
  add_method<wire::Descriptor, wire::SchemaResult>("/arrow.flight.protocol.FlightService/GetSchema",
                                                   &FlightService::get_schema);
  add_method<wire::Ticket, grpc::ByteBuffer>("/arrow.flight.protocol.FlightService/DoGet",
                                             &FlightService::do_get);
  if (options_.on_action) {
    add_method<wire::Action, wire::ActionResult>(kDoActionMethod, &FlightService::run_action);
  }
}

std::optional<FlightService::CallContext> FlightService::authenticate(
    const grpc::ServerContext& context) const {
  const auto header = context.client_metadata().find("authorization");
  const std::string_view value = header == context.client_metadata().end()
                                     ? ""
                                     : std::string_view(header->second.data(), header->second.size());
  const std::string_view token =
      lower_case(value.substr(0, kBearer.size())) == kBearer ? trim(value.substr(kBearer.size())) : "";
  CallContext call{.cancel = [&context] { return context.IsCancelled(); }};
  const auto is_token = [&](const std::string& accepted) { return constant_time_equals(token, accepted); };
  if (options_.tokens.empty() || std::ranges::any_of(options_.tokens, is_token)) {
    return call;
  }
  const std::string name(token.substr(0, token.find(':')));
  call.only_table = name;
  const auto of_table = [&](const std::string& accepted) { return table::token_for_table(accepted, name); };
  return std::ranges::any_of(options_.tokens, is_token, of_table) ? std::optional(call) : std::nullopt;
}

Result<> FlightService::CallContext::check_access(const std::string& table) const {
  return only_table.value_or(table) == table
             ? Result<>()
             : fail(ErrorKind::denied, "this token is only for the table {}", only_table.value_or(""));
}

Result<> FlightService::list_flights(const wire::Criteria&, Writer<wire::Info>& out,
                                     const CallContext& call) {
  for (const std::string& name : tables_.names()) {
    wire::Descriptor descriptor;
    descriptor.set_type(kPathDescriptor);
    descriptor.add_path(name);
    // Skip a table that has been dropped meanwhile.
    if (wire::Info info; get_info(descriptor, info, call) && !out.Write(info)) {
      return cancelled();
    }
  }
  return {};
}

Result<FlightService::Shard> FlightService::shard_of(const wire::Descriptor& descriptor,
                                                     const CallContext& call) {
  std::vector<std::string> path(descriptor.path().begin(), descriptor.path().end());
  const bool has_one_table = !options_.only_table.empty();
  if (has_one_table && path.size() == 2) {
    path.insert(path.begin(), options_.only_table);
  }
  const auto number = [&](std::size_t index, std::uint64_t otherwise) {
    return path.size() == 3 ? parse_number<std::uint64_t>(trim(path[index])) : otherwise;
  };
  const std::optional<std::uint64_t> index = number(1, 0);
  const std::optional<std::uint64_t> total = number(2, 1);
  const std::string versioned_name = path.empty() ? "" : lower_case(trim(path.front(), " \t\r\n/"));
  const std::string name = versioned_name.substr(0, versioned_name.find('@'));
  if (descriptor.type() != kPathDescriptor || (path.size() != 1 && path.size() != 3) || !index ||
      total.value_or(0) == 0 || (has_one_table && name != options_.only_table)) {
    return fail(ErrorKind::usage,
                "the descriptor has to be the path {}, with decimal numbers and a total above 0",
                has_one_table ? "[index, total]" : "[NAME] or [NAME, index, total]");
  }
  if (*index >= *total) {
    return fail(ErrorKind::out_of_range, "there is no shard {} of {}. The first is 0", *index, *total);
  }
  FL_TRY(call.check_access(name));
  const std::string version = versioned_name.substr(std::min(name.size() + 1, versioned_name.size()));
  const std::shared_ptr<table::Table> found = FL_TRY(tables_.find_by_name(name, version, call.cancel));
  return Shard{.table = found, .rows = table::RowRange{.count = found->plan().rows()}.shard(*index, *total)};
}

Result<> FlightService::get_info(const wire::Descriptor& descriptor, wire::Info& out,
                                 const CallContext& call) {
  const auto [table, rows] = FL_TRY(shard_of(descriptor, call));
  out.set_schema(FL_TRY(schema_bytes(*table)));
  *out.mutable_flight_descriptor() = descriptor;
  out.set_total_records(static_cast<std::int64_t>(rows.count));
  out.set_total_bytes(static_cast<std::int64_t>(table->estimate_bytes(rows)));
  out.set_ordered(true);
  out.set_app_metadata(table->plan().version);
  for (const table::RowLocation& location : tables_.locate(*table, rows, call.cancel)) {
    wire::Endpoint& endpoint = *out.add_endpoint();
    endpoint.mutable_ticket()->set_ticket(tickets_.encode(table->plan().id, location.rows));
    endpoint.add_location()->set_uri(location.url);
    endpoint.set_app_metadata(format_text("{} {}", location.rows.first, location.rows.count));
  }
  return {};
}

Result<> FlightService::get_schema(const wire::Descriptor& descriptor, wire::SchemaResult& out,
                                   const CallContext& call) {
  out.set_schema(FL_TRY(schema_bytes(*FL_TRY(shard_of(descriptor, call)).table)));
  return {};
}

Result<> FlightService::do_get(const wire::Ticket& ticket, Writer<grpc::ByteBuffer>& out,
                               const CallContext& call) {
  const RowRequest request = FL_TRY(tickets_.decode(ticket.ticket()));
  const std::shared_ptr<table::Table> table = FL_TRY(tables_.find_by_id(request.plan, call.cancel));
  FL_TRY(call.check_access(table->plan().name));
  if (request.rows.count > table->plan().rows() ||
      request.rows.first > table->plan().rows() - request.rows.count) {
    return fail(ErrorKind::out_of_range, "the table has only {}", count_of(table->plan().rows(), "row"));
  }
  const auto send = [&](const auto& content) -> Result<> {
    return out.Write(FL_TRY(frame_of(*content))) ? Result<>() : cancelled();
  };
  const table::Schema schema =
      request.is_picked ? FL_TRY(schema_of(*table, request.columns)) : table->schema();
  FL_TRY(send(schema));
  return (request.is_picked ? table::gather(*table, request.picks, request.columns, schema, send, call.cancel)
                            : table->read(request.rows, send, call.cancel))
      .transform_error(with_context("the table " + table->plan().name));
}

Result<> FlightService::run_action(const wire::Action& action, wire::ActionResult& out, const CallContext&) {
  out.set_body(options_.on_action(action.type(), action.body()));
  return {};
}

}  // namespace feedline::flight
