// This folder serves tables to clients over Arrow Flight. It is built directly on gRPC, checks the clients'
// tokens, and issues the tickets with which a client reads a range of rows from any member.
#pragma once

#include "os/fd.h"
#include "tables/service/table_provider.h"

namespace feedline::flight {

/// Serves tables over Arrow Flight, with a thread for each call. Thread-safe.
class FlightServer {
 public:
  struct Options {
    std::vector<std::string> tokens;  ///< A client needs one of them, if there are any.
    std::string ticket_secret;
    std::string other_ticket_secret;
    std::string only_table;  ///< If set, the only table, whose name descriptors omit.
    std::string tls_cert;    ///< The paths of the certificate and its key.
    std::string tls_key;

    /// If set, handles DoAction.
    std::function<std::string(const std::string& type, const std::string& body)> on_action;
  };

  static Result<std::unique_ptr<FlightServer>> start(table::TableProvider& tables, const Options& options);
  FlightServer(FlightServer&&) = delete;
  ~FlightServer();

  /// Takes over a non-blocking connection that has just been accepted. The connection is closed unless it
  /// soon presents a valid token.
  void adopt(Fd connection);

 private:
  struct GrpcState;
  FlightServer();

  std::unique_ptr<GrpcState> state_;
};

/// Calls DoAction on a server that has neither TLS nor a token.
Result<std::string> do_action(const std::string& host_and_port, const std::string& type,
                              const std::string& body, Duration timeout);

}  // namespace feedline::flight
