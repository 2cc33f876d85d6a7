#pragma once

#include "os/fd.h"
#include "tables/service/table_provider.h"

namespace feedline::flight {

/// Serves tables over Arrow Flight, with a thread for each call. Thread-safe.
class FlightServer {
 public:
  struct Options {
    std::optional<std::string> token;  ///< That of the clients. With none, it asks for none.
    std::string ticket_secret;
    std::string only_table;  ///< If not empty, paths leave out the name.
    std::string tls_cert;    ///< These two are files.
    std::string tls_key;

    /// Answers DoAction, if it is set.
    std::function<std::string(const std::string& type, const std::string& body)> on_action;
  };

  static Result<std::unique_ptr<FlightServer>> start(table::TableProvider& tables, const Options& options);
  FlightServer(FlightServer&&) = delete;
  ~FlightServer();

  /// Takes over a connection that has just been accepted, and that doesn't block. It is closed unless a valid
  /// token soon arrives on it.
  void adopt(Fd connection);

 private:
  struct GrpcState;
  FlightServer();

  std::unique_ptr<GrpcState> state_;
};

/// Calls DoAction on a server that has neither TLS nor a token.
Result<std::string> do_action(const std::string& host_and_port, const std::string& type,
                              const std::string& body, Duration limit);

}  // namespace feedline::flight
