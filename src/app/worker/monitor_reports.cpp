#include "app/worker/monitor_reports.h"

#include <nlohmann/json.hpp>

#include "app/worker/prometheus_output.h"
#include "control/control_channel.h"
#include "control/json_output.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

constexpr std::size_t kMaxLargestEntries = 200;

Result<DaemonStatus> query_supervisor(const DaemonHome& home, const Cancel& cancel) {
  ControlChannel supervisor(FL_TRY(connect_unix(home.socket())));
  FL_TRY(supervisor.send(GetStatus()));
  return expect<DaemonStatus>(supervisor.receive(cancel));
}

std::string cache_contents_as_json(Cache& cache) {
  nlohmann::json largest = nlohmann::json::array();
  for (const auto& [name, bytes] : cache.disk_cache().largest_units(kMaxLargestEntries)) {
    largest.push_back({{"name", name}, {"bytes", bytes}});
  }
  const nlohmann::json all = {{"largest", largest}, {"sealed_bytes", cache.counters().volume_bytes.load()}};
  return all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

monitor::Reports monitor_reports(const DaemonHome& home, Cache& cache) {
  return {
      .status =
          [home](const Cancel& cancel) { return query_supervisor(home, cancel).transform(status_as_json); },
      .metrics =
          [home](const Cancel& cancel) {
            return query_supervisor(home, cancel).transform(status_as_metrics);
          },
      .cached = [&cache](const Cancel&) { return cache_contents_as_json(cache); }};
}

}  // namespace feedline
