// This folder has the interface between the worker and feedline-tables.so.
//
// Arrow and gRPC need a hundred shared libraries, and loading those would lengthen every start and restart.
// So a worker loads them only when it first needs a table.
#pragma once

#include "control/control_messages.h"
#include "view/cache.h"

namespace feedline {

namespace cluster {
class Cluster;
}

/// See table::LoadedTables and flight::FlightServer. Thread-safe.
class TableService {
 public:
  struct Setup {
    Cache& cache;
    Settings settings;
    EndpointInfo endpoint;
    std::string folder;
    cluster::Cluster* cluster = nullptr;
  };

  /// The library exports a variable of this type under the name kStartSymbol.
  using Start = Result<std::unique_ptr<TableService>> (*)(const Setup& setup);
  static constexpr const char* kStartSymbol = "feedline_start_tables";

  TableService() = default;
  TableService(TableService&&) = delete;
  virtual ~TableService() = default;

  virtual Result<table::LoadResult> load(const table::LoadRequest& request, table::LoadProgress& progress,
                                         const Cancel& cancel) = 0;
  virtual Result<std::vector<std::string>> drop(const std::string& name, const Cancel& cancel) = 0;
  virtual std::vector<table::TableSummary> list() = 0;
  virtual Result<> check(const std::string& name, const Caller& caller, const Cancel& cancel) = 0;
  virtual Result<> apply(const std::string& name, const std::string& definition) = 0;
  virtual std::string handle_peer_request(std::string_view request, const Cancel& cancel) = 0;
  virtual void adopt(Fd connection) = 0;
};

}  // namespace feedline
