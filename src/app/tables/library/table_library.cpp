// This folder is feedline-tables.so. It implements TableService by connecting the tables to a Flight server.
#include "app/tables/table_service.h"
#include "control/client_credentials.h"
#include "frontends/flight/flight_server.h"
#include "tables/service/loaded_tables.h"

namespace feedline {
namespace {

class ServedTables : public TableService {
 public:
  explicit ServedTables(const Setup& setup)
      : tables_(setup.cache, {.folder = setup.folder,
                              .flight_url = setup.endpoint.flight_url,
                              .retry_timeout = setup.settings.patience,
                              .memory = setup.cache.limits().memory,
                              .cluster = setup.cluster}) {}

  static Result<std::unique_ptr<TableService>> start(const Setup& setup) {
    auto self = std::make_unique<ServedTables>(setup);
    const Settings& settings = setup.settings;
    std::vector tokens{setup.endpoint.token};
    if (!settings.other_token.empty()) {
      tokens.push_back(ClientCredentials::of_cluster(settings.other_token).token);
    }
    self->server_ = FL_TRY(flight::FlightServer::start(
        self->tables_, {.tokens = tokens,
                        .ticket_secret = settings.is_member() ? settings.token : setup.endpoint.token,
                        .other_ticket_secret = settings.other_token,
                        .tls_cert = settings.tls_cert,
                        .tls_key = settings.tls_key}));
    return self;
  }

  Result<table::LoadResult> load(const table::LoadRequest& request, table::LoadProgress& progress,
                                 const Cancel& cancel) override {
    return tables_.load(request, progress, cancel);
  }
  Result<std::vector<std::string>> drop(const std::string& name, const Cancel& cancel) override {
    return tables_.drop(name, cancel);
  }
  std::vector<table::TableSummary> list() override { return tables_.list(); }
  Result<> check(const std::string& name, const Caller& caller, const Cancel& cancel) override {
    return tables_.check(name, caller, cancel);
  }
  Result<> apply(const std::string& name, const std::string& definition) override {
    return tables_.apply(name, definition);
  }
  std::string handle_peer_request(std::string_view request, const Cancel& cancel) override {
    return tables_.handle_peer_request(request, cancel);
  }
  void adopt(Fd connection) override { server_->adopt(std::move(connection)); }

 private:
  table::LoadedTables tables_;
  std::unique_ptr<flight::FlightServer> server_;
};

}  // namespace

extern "C" const TableService::Start feedline_start_tables = ServedTables::start;

}  // namespace feedline
