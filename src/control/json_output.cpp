#include "control/json_output.h"

#include "base/dates.h"
#include "control/control_message_fields.h"
#include "control/diagnosis.h"

namespace feedline {
namespace {

using nlohmann::json;

json null_if_empty(const std::string& text) {
  return text.empty() ? json() : json(text);
}

std::string dump_json(const json& value, int indent = 2) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace);
}

json reads_as_json(const MountStatus& mount, const MachineLoad& load) {
  const ReadFlow flow = read_flow_of(mount, load);
  const ReadStats& total = mount.reads.total;
  return {{"bytes_per_second", flow.bytes_per_second},
          {"arriving_bytes_per_second", flow.arriving_per_second},
          {"disk_share", flow.from_disk},
          {"peer_share", flow.from_peers},
          {"source_share", flow.from_source},
          {"remote_wait_share", flow.remote_wait},
          {"disk_wait_share", flow.disk_wait},
          {"bytes", total.read_bytes},
          {"fetched_bytes", total.fetched_bytes},
          {"peer_bytes", total.peer_bytes},
          {"remote_wait_seconds", to_seconds(total.remote_wait)},
          {"disk_wait_seconds", to_seconds(total.disk_wait)},
          {"throttled_requests", total.throttles},
          {"working_set_bytes", mount.reads.working_set_bytes},
          {"unseen", describe_unseen_reads(mount)}};
}

json mount_as_json(const MountStatus& mount, const DaemonStatus& status) {
  const Diagnosis& diagnosis = mount.diagnosis;
  return {{"source", mount.source},
          {"path", mount.folder},
          {"profile", name_of(mount.profile)},
          {"ttl_seconds", mount.ttl < kForever ? json(to_seconds(mount.ttl)) : json()},
          {"passthrough", mount.passthrough},
          {"file_system", mount.is_kernels ? "erofs" : "fuse"},
          {"mode", name_of(mount.writes)},
          {"namespace", null_if_empty(mount.tenant)},
          {"reads", reads_as_json(mount, status.load)},
          {"uploads", mount.uploads},
          {"preloads", preloads_of(mount, status)},
          {"diagnosis", diagnosis.text.empty() ? json()
                                               : json{{"cause", name_of(diagnosis.cause)},
                                                      {"text", diagnosis.text},
                                                      {"advice", null_if_empty(diagnosis.advice)},
                                                      {"missing_bytes", diagnosis.missing_bytes}}}};
}

}  // namespace

std::string status_as_json(const DaemonStatus& status) {
  json out = status;
  out["pid"] = status.pid != 0 ? json(status.pid) : json();
  out["problem"] = null_if_empty(status.problem);
  out["load"] = {{"window_seconds", to_seconds(status.load.window)},
                 {"processors_share", status.load.processors},
                 {"quota_exhausted_share", status.load.quota_exhausted},
                 {"worker_processors", status.load.own_processors},
                 {"disk_share", status.load.disk}};
  out["mounts"] = json::array();
  for (const MountStatus& mount : status.mounts) {
    out["mounts"].push_back(mount_as_json(mount, status));
  }
  for (json& disk : out["cache"]["disks"]) {
    disk["problem"] = null_if_empty(disk["problem"]);
  }
  out["cluster"]["problem"] = null_if_empty(status.cluster.problem);
  for (json& member : out["cluster"]["members"]) {
    member["zone"] = null_if_empty(member["zone"]);
    member["up"] = member["problem"] == "";
    member["problem"] = null_if_empty(member["problem"]);
  }
  return dump_json(out);
}

std::string sources_as_json(const SourceList& list) {
  json out = json::array();
  for (const NamedSource& named : list.sources) {
    out.push_back({{"name", named.name},
                   {"source", named.source.address.text()},
                   {"mode", name_of(named.writable ? WriteMode::through : WriteMode::none)}});
  }
  return dump_json(out);
}

std::string tables_as_json(const TableList& list) {
  json out = json::array();
  for (const table::TableSummary& table : list.tables) {
    const Duration pinned_for = std::max(table.pinned_until - WallClock::now(), Duration());
    out.push_back(
        {{"name", table.name},
         {"source", table.source},
         {"version", table.version},
         {"snapshot", table.snapshot},
         {"columns", table.columns},
         {"filter", null_if_empty(table.filter)},
         {"rows", table.rows},
         {"bytes", table.bytes},
         {"members", table.members},
         {"pinned_seconds", table.pinned_until == WallTime::max() ? json() : json(to_seconds(pinned_for))}});
  }
  return dump_json(out);
}

std::string volumes_as_json(const VolumeList& list) {
  json out = json::array();
  for (const auto& [name, store, version, is_here] : list.versions) {
    out.push_back({{"name", name},
                   {"version", version.number},
                   {"store", store},
                   {"source", version.source},
                   {"files", version.files},
                   {"bytes", version.bytes},
                   {"created", format_date(version.created, DateForm::iso)},
                   {"preloaded", is_here}});
  }
  return dump_json(out);
}

std::string images_as_json(const ImageList& list) {
  json out = json::array();
  for (const image::ImageRecord& image : list.images) {
    out.emplace_back(image)["created"] = format_date(image.created, DateForm::iso);
  }
  return dump_json(out);
}

std::string unsent_as_json(const UnsentList& list) {
  json changes = list.changes;
  for (json& change : changes) {
    change["cause"] = null_if_empty(change["cause"]);
    change["waits_for"] = null_if_empty(change["waits_for"]);
  }
  return dump_json(changes);
}

std::string variables_as_json(const Environment& variables) {
  return dump_json(variables);
}

std::string progress_as_json(const Progress& progress) {
  return dump_json(progress, -1);
}

}  // namespace feedline
