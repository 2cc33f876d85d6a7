#include "kubernetes/controller/table_controller.h"

#include <set>

#include "control/daemon_client.h"
#include "control/table_arguments.h"
#include "tables/request/table_token.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kCachedTables{"/apis/feedline.io/v1alpha1", "cachedtables"};

/// A table whose name has this prefix is dropped if it has no resource.
constexpr std::string_view kTablePrefix = "k8s.";

constexpr Duration kLoadingInterval = 500ms;
constexpr Duration kReloadInterval = 30s;
constexpr Duration kCheckInterval = 15s;
constexpr Duration kDaemonTimeout = 10s;

/// A namespace contains no dot, so no two resources get the same table name.
std::string table_name_of(const Json& resource) {
  const std::string name = format_text("{}{}.{}", kTablePrefix, namespace_of(resource), name_of(resource));
  return parse_name(name, "table").value_or(format_text("{}{}", kTablePrefix, principal_of(name)));
}

std::string secret_name_of(const Json& resource) {
  return name_of(resource) + "-flight";
}

Json status_with_phase(const Json& resource, const char* phase, const std::string& message) {
  const StatusCondition ready{
      .type = "Ready", .is_true = phase == std::string_view("Ready"), .reason = phase, .message = message};
  return {{"observedGeneration", at(resource, "metadata", "generation")},
          {"phase", phase},
          {"conditions", Json::array({condition_for(resource, ready)})}};
}

}  // namespace

TableController::TableController(ApiClient& api, DaemonHome home, const TenantPolicy& tenants, Access access)
    : api_(api),
      home_(std::move(home)),
      tenants_(tenants),
      access_(std::move(access)),
      loop_(api, {{kCachedTables}}, [this](const std::vector<ObjectList>& watched, const Cancel& cancel) {
        return reconcile(watched.front(), cancel);
      }) {}

Result<Duration> TableController::reconcile(const ObjectList& resources, const Cancel& cancel) {
  const Cancel is_late = cancel_after(kDaemonTimeout);
  const Cancel cancel_or_timeout = [&] { return cancel() || is_late(); };
  const EndpointInfo endpoint =
      FL_TRY(expect<EndpointInfo>(send_to_daemon(home_, GetEndpoint(), cancel_or_timeout)));
  listed_at_ = SteadyClock::now();
  const TableList loaded = FL_TRY(expect<TableList>(send_to_daemon(home_, ListTables(), cancel_or_timeout)));
  std::set<std::string> wanted;
  Duration delay = kCheckInterval;
  Result<> first_failure;
  for (const auto& entry : resources) {
    const Json& resource = *entry;
    if (is_being_deleted(resource)) {
      continue;
    }
    wanted.insert(table_name_of(resource));
    const Result<Json> computed = status_for(resource, loaded, endpoint, cancel);
    const Json status =
        computed ? *computed : status_with_phase(resource, "Failed", computed.error().message);
    delay = text_of(status, "phase") == "Loading" ? kLoadingInterval : delay;
    const Result<> status_set = api_.set_status(kCachedTables, resource, status);
    first_failure = first_failure ? status_set : first_failure;
  }
  std::erase_if(loads_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  std::erase_if(next_check_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  for (const table::TableSummary& table : loaded.tables) {
    if (table.name.starts_with(kTablePrefix) && !wanted.contains(table.name)) {
      FL_TRY(expect<Done>(send_to_daemon(home_, DropTable{table.name}, cancel)));
    }
  }
  return first_failure.transform([&] { return delay; });
}

Result<Json> TableController::status_for(const Json& resource, const TableList& loaded,
                                         const EndpointInfo& endpoint, const Cancel& cancel) {
  const std::string name = table_name_of(resource);
  const std::string revision =
      text_at(resource, "metadata", "uid") + '/' + text_at(resource, "metadata", "generation");
  const auto table = std::ranges::find(loaded.tables, name, &table::TableSummary::name);
  std::erase_if(loads_,
                [&](const auto& entry) { return entry.first == name && entry.second.revision != revision; });
  const bool was_ready =
      text_at(resource, "status", "phase") == "Ready" &&
      at(resource, "status", "observedGeneration") == at(resource, "metadata", "generation");
  if (was_ready && table != loaded.tables.end()) {
    loads_.erase(name);
  } else if (TableLoad& load = loads_[name]; load.revision.empty()) {
    load.revision = revision;
    start_load(resource, load);
    return status_with_phase(resource, "Loading", "");
  } else if (MutexLock lock(load.mutex); !load.result || (*load.result && load.ended > listed_at_)) {
    Json status = status_with_phase(resource, "Loading", "");
    status["progress"] = format_text(
        "{}%", std::min<std::uint64_t>(99, 100 * load.progress.done_bytes / (load.progress.bytes + 1)));
    return status;
  } else if (!*load.result || table == loaded.tables.end()) {
    const Error error = load.result->error_or(Error{.message = "the table was dropped"});
    const bool tries_again = SteadyClock::now() - load.ended >= kReloadInterval;
    lock.unlock();
    if (tries_again) {
      loads_.erase(name);
      return status_for(resource, loaded, endpoint, cancel);
    }
    return std::unexpected(error);
  }
  if (!was_ready || SteadyClock::now() >= next_check_[name]) {
    if (const Result<> readable = check(resource, endpoint, cancel); !readable) {
      // The failure stands for one interval, and the table is then loaded again.
      TableLoad& load = loads_[name];
      load.revision = revision;
      const MutexLock lock(load.mutex);
      load.result = readable;
      load.ended = SteadyClock::now();
      return std::unexpected(readable.error());
    }
    next_check_[name] = SteadyClock::now() + kCheckInterval;
  }
  Json status = status_with_phase(resource, "Ready", "");
  status.update({{"progress", "100%"},
                 {"rows", table->rows},
                 {"bytes", table->bytes},
                 {"version", table->version},
                 {"table", name},
                 {"flight", access_.flight_url},
                 {"secretName", secret_name_of(resource)}});
  return status;
}

void TableController::start_load(const Json& resource, TableLoad& load) {
  load.thread = std::jthread([this, resource, &load](const std::stop_token& stop) {
    const auto on_progress = [&](const Progress& progress) {
      const MutexLock lock(load.mutex);
      load.progress = progress;
    };
    const Result<Done> done = command_for(resource).and_then([&](const LoadTable& command) {
      return expect<Done>(send_to_daemon(home_, command, [&] { return stop.stop_requested(); }, on_progress));
    });
    const MutexLock lock(load.mutex);
    load.result = done.transform([](const Done&) {});
    load.ended = SteadyClock::now();
  });
}

/// Only the daemon's own verdict fails a table. A Secret that is missing for a moment, or a daemon that is
/// busy or restarting, says nothing about its rows.
Result<> TableController::check(const Json& resource, const EndpointInfo& endpoint, const Cancel& cancel) {
  // Building the command also keeps the table's credential files from being deleted.
  const Result<TableHealth> health = command_for(resource).and_then([&](const LoadTable& load) {
    const CheckTable command{.name = load.request.name, .caller = load.request.access.caller};
    return expect<TableHealth>(send_to_daemon(
        home_, command, [&, is_late = cancel_after(kDaemonTimeout)] { return cancel() || is_late(); }));
  });
  if (health && !health->problem.empty()) {
    return fail(ErrorKind::failed, "some of its rows can't be read: {}", health->problem);
  }
  const Result<> put = put_secret(resource, endpoint);
  return text_at(resource, "status", "phase") == "Ready" && !failed_as(put, ErrorKind::exists) ? Result<>()
                                                                                               : put;
}

Result<LoadTable> TableController::command_for(const Json& resource) {
  const Json& spec = at(resource, "spec");
  const auto if_given = [](const Json& value) {
    return value.is_null() ? std::nullopt : std::optional(text_of(value));
  };
  const TableArguments arguments{.name = table_name_of(resource),
                                 .source = text_of(spec, "source"),
                                 .columns = spec.value("columns", std::vector<std::string>()),
                                 .filter = text_of(spec, "filter"),
                                 .snapshot = if_given(at(spec, "snapshot")),
                                 .catalog = if_given(at(spec, "catalog", "url")),
                                 .warehouse = text_at(spec, "catalog", "warehouse")};
  LoadTable command{.request = FL_TRY(parse_table_arguments(arguments))};
  table::TableAccess& access = command.request.access;
  const std::string name_space = namespace_of(resource);
  if (!arguments.catalog) {
    access.address = FL_TRY(parse_address(arguments.source));
    FL_TRY(tenants_.check(name_space, access.address));
  }
  access.caller = FL_TRY(
      tenants_.caller_for({.name_space = name_space,
                           .secret = FL_TRY(api_.read_secret(name_space, text_of(spec, "secretName")))}));
  return command;
}

Result<> TableController::put_secret(const Json& resource, const EndpointInfo& endpoint) {
  const Json data{
      {"FEEDLINE_TABLE", to_base64(table_name_of(resource))},
      {"FEEDLINE_FLIGHT_URL", to_base64(access_.flight_url)},
      {"FEEDLINE_CLIENT_TOKEN", to_base64(table::token_for_table(endpoint.token, table_name_of(resource)))},
      {"FEEDLINE_TLS_CA_PEM",
       at(FL_TRY(api_.get(kSecrets, access_.name_space, access_.secret)), "data", "ca.crt")}};
  const Json secret{
      {"metadata", {{"name", secret_name_of(resource)}, {"ownerReferences", owned_by(resource)}}},
      {"data", data}};
  const Result<Json> existing = api_.get(kSecrets, namespace_of(resource), secret_name_of(resource));
  if (failed_as(existing, ErrorKind::not_found)) {
    return api_.create(kSecrets, namespace_of(resource), secret);
  }
  const Json old = FL_TRY(existing);
  if (at(old, "metadata", "ownerReferences") != owned_by(resource)) {
    return fail(ErrorKind::exists, "the Secret {} is another's. Delete it, or give the table another name",
                secret_name_of(resource));
  }
  return at(old, "data") == data ? Result<>() : api_.patch(kSecrets, old, secret);
}

Result<> drop_all_tables(const DaemonHome& home, const Cancel& cancel) {
  for (const table::TableSummary& table :
       FL_TRY(expect<TableList>(send_to_daemon(home, ListTables(), cancel))).tables) {
    FL_TRY(expect<Done>(send_to_daemon(home, DropTable{table.name}, cancel)));
  }
  return {};
}

}  // namespace feedline::kubernetes
