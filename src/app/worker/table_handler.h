#pragma once

#include "app/tables/table_service.h"
#include "app/worker/lazy_library.h"
#include "base/mutex.h"
#include "control/control_channel.h"
#include "net/acceptor.h"

namespace feedline {

/// Handles the commands for tables, and accepts Flight connections. It loads feedline-tables.so at the first
/// use. Thread-safe.
class TableHandler {
 public:
  TableHandler(Cache& cache, const Settings& settings, const std::string& state_folder);

  // Call these before any other method.
  void set_cluster(cluster::Cluster* cluster) { setup_.cluster = cluster; }
  void listen(const EndpointInfo& endpoint, Fd listener);

  Result<Done> load(const table::LoadRequest& request, const ControlChannel& channel);
  Result<Done> drop(const std::string& name, const Cancel& cancel);
  Result<TableList> list();
  Result<TableHealth> check(const CheckTable& command, const Cancel& cancel);

  /// Loads the library and starts the service at the first call.
  Result<TableService*> service();

 private:
  [[nodiscard]] bool has_tables() const;

  TableService::Setup setup_;
  const LazyLibrary library_;

  Mutex mutex_;
  std::unique_ptr<TableService> service_ FL_GUARDED_BY(mutex_);

  std::optional<Acceptor> acceptor_;
  std::jthread starter_;  // Starts the service in the background if there are saved tables.
};

}  // namespace feedline
