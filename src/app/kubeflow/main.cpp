// `head HOST PORT` and `worker HOST PORT`, in place of those of Kubeflow Trainer's data cache.
#include <poll.h>

#include <filesystem>

#include "app/kubeflow/pod_group.h"
#include "base/log.h"
#include "base/random.h"
#include "control/settings.h"
#include "frontends/flight/flight_server.h"
#include "frontends/http/http_server.h"
#include "net/acceptor.h"
#include "net/tcp.h"
#include "os/unix_socket.h"
#include "sources/address/azure_account.h"
#include "tables/iceberg/path_resolver.h"

namespace feedline::kubeflow {
namespace {

constexpr std::uint16_t kHealthPort = 8080;
constexpr unsigned kMaxGroupSize = 4096;

class ReadinessHandler : public http::Handler {
 public:
  explicit ReadinessHandler(PodGroup& group) : group_(group) {}

  void serve(http::Exchange& exchange) override {
    const std::string_view target = exchange.request().target;
    const bool is_known = trim(target.substr(0, target.find('?')), "/") == "ready";
    const std::string problem = is_known ? group_.problem() : "there is only /ready";
    const int error_status = is_known ? 503 : 404;
    std::ignore = exchange.respond(problem.empty() ? 200 : error_status, "Content-Type: text/plain\r\n",
                                   (problem.empty() ? "ready" : problem) + '\n');
  }

  void reject(http::Exchange& exchange, const Error&) override { std::ignore = exchange.respond(400, ""); }

 private:
  PodGroup& group_;
};

/// Removes a folder when it is destroyed.
using TemporaryFolder = std::unique_ptr<const std::string, decltype([](const std::string* folder) {
                                          std::error_code ignored;
                                          std::filesystem::remove_all(*folder, ignored);
                                        })>;

Result<std::string> required(const Environment& environment, const char* name) {
  std::string value = variable(environment, {name});
  return value.empty() ? fail(ErrorKind::usage, "the variable {} is not set", name)
                       : Result<std::string>(std::move(value));
}

Result<PodGroup::Options> options_from(const Environment& environment, bool is_head, std::uint16_t port) {
  const std::string location = FL_TRY(required(environment, "METADATA_LOC"));
  const SourceAddress address =
      FL_TRY(table::iceberg::remote_address(location)
                 .or_else([&](const Error&) {
                   return parse_address((location.starts_with('/') ? "file://" : "") + location);
                 })
                 .transform_error(with_context("METADATA_LOC")));
  const std::string leader = FL_TRY(required(environment, "LWS_LEADER_ADDRESS"));
  const unsigned size = parse_number<unsigned>(FL_TRY(required(environment, "LWS_GROUP_SIZE"))).value_or(0);
  if (size == 0 || size > kMaxGroupSize) {
    return fail(ErrorKind::usage, "LWS_GROUP_SIZE is not a number from 1 to {}", kMaxGroupSize);
  }
  const std::string name =
      variable(environment, {"SCHEMA_NAME"}) + '.' + variable(environment, {"TABLE_NAME"});
  PodGroup::Options options{.is_head = is_head,
                            .request = {.name = name == "." ? "table" : lower_case(trim(name, ".")),
                                        .access = {.address = address,
                                                   .caller = {.environment = environment,
                                                              .directory = std::filesystem::current_path()}}},
                            .holds_all = size == 1};
  if (address.scheme == "az") {
    FL_TRY(use_azure_account(options.request.access.caller.environment, azure_host_in(location))
               .transform_error(with_context("METADATA_LOC")));
  }
  for (unsigned index = options.holds_all ? 0 : 1; index < size; ++index) {
    std::string host = leader;
    host.insert(std::min(host.find('.'), host.size()), index == 0 ? "" : format_text("-{}", index));
    options.holders.push_back(HostAndPort{host, port}.text());
  }
  return options;
}

Result<> serve(bool is_head, const std::string& host, const std::string& port) {
  const Fd signals = catch_stop_signals();
  raise_descriptor_limit();
  Environment environment = current_environment();
  const HostAndPort listen_address = FL_TRY(parse_host_and_port(
      format_text("{}:{}", host.contains(':') && !host.starts_with('[') ? '[' + host + ']' : host, port)));
  const std::string health = variable(environment, {"HEALTH_PORT"});
  const std::optional<std::uint16_t> health_port =
      health.empty() ? kHealthPort : parse_number<std::uint16_t>(health);
  if (!health_port) {
    return fail(ErrorKind::usage, "HEALTH_PORT: {} is not a port", printable(health));
  }
  const PodGroup::Options options = FL_TRY(options_from(environment, is_head, listen_address.port));

  const std::string parents = variable(environment, {"FEEDLINE_CACHE_DIR", "TMPDIR"});
  std::vector<std::string> folders =
      FL_TRY(parse_folder_list(parents.empty() ? "/tmp" : parents, [&](const std::string& path) {
               return resolve_path(path, environment);
             }).transform_error(with_context("FEEDLINE_CACHE_DIR")));
  std::vector<TemporaryFolder> temporary_folders;
  for (std::string& made : folders) {
    made += format_text("/feedline-{:016x}", random_id());
    temporary_folders.emplace_back(&made);
  }
  const std::string& folder = folders.front();
  environment["FEEDLINE_HOME"] = folder;
  const Settings settings = FL_TRY(load_settings({}, environment, FL_TRY(find_home(environment))));
  const auto cache = FL_TRY(Cache::open({.folder = folder,
                                         .capacity = settings.cache_size,
                                         .memory = settings.memory,
                                         .max_bandwidth = settings.max_bandwidth,
                                         .other_folders = {folders.begin() + 1, folders.end()}}));
  table::TableContext context(*cache, settings.patience, cache->limits().memory);

  ListeningSocket flight_listener = FL_TRY(listen_tcp(listen_address, ListenScope::any));
  ListeningSocket health_listener = FL_TRY(listen_tcp({listen_address.host, *health_port}, ListenScope::any));
  log::warning(
      "{} is open: it has no TLS and asks for no credential, so whoever reaches it can read the table",
      listen_address.text());
  PodGroup group(context, options);
  const auto server = FL_TRY(flight::FlightServer::start(
      group,
      {.only_table = options.request.name, .on_action = std::bind_front(&PodGroup::on_action, &group)}));
  const Acceptor acceptor(std::move(flight_listener.socket),
                          [&](Fd connection) { server->adopt(std::move(connection)); });
  ReadinessHandler ready(group);
  const http::HttpServer health_server(std::move(health_listener.socket), nullptr, ready);
  while (poll_one(signals, POLLIN, 1h) == 0) {
  }
  return {};
}

}  // namespace
}  // namespace feedline::kubeflow

int main(int count, char** arguments) {
  const std::string role = std::filesystem::path(arguments[0]).filename();
  if (count != 3 || (role != "head" && role != "worker")) {
    fmt::print(stderr, "Usage: head HOST PORT, or worker HOST PORT. Both are links to this program\n");
    return 2;
  }
  feedline::log::start(role);
  const feedline::Result<> result = feedline::kubeflow::serve(role == "head", arguments[1], arguments[2]);
  if (result) {
    return 0;
  }
  feedline::log::error("{}", result.error().message);
  return result.error().kind == feedline::ErrorKind::usage ? 2 : 1;
}
