#include "app/supervisor/listening_sockets.h"

#include <filesystem>

#include "base/log.h"
#include "base/random.h"
#include "control/client_credentials.h"
#include "net/tcp.h"
#include "os/machine.h"
#include "os/unix_socket.h"

namespace feedline {
namespace {

constexpr std::string_view kLoopback = "127.0.0.1";

/// Empty if the file is missing.
Result<std::string> read_state_file(const std::string& path) {
  const Result<std::string> text = read_file(path, kKiB);
  return failed_as(text, ErrorKind::not_found) ? "" : std::string(trim(FL_TRY(text)));
}

Result<std::string> load_or_create_token(const std::string& path) {
  std::string token = FL_TRY(read_state_file(path));
  if (token.empty()) {
    token = format_text("{:016x}{:016x}{:016x}{:016x}", random_id(), random_id(), random_id(), random_id());
    FL_TRY(replace_file(path, token + '\n'));
  }
  return token;
}

Result<ListeningSocket> listen_on_saved_port(const std::string& path) {
  const std::uint16_t saved_port = parse_number<std::uint16_t>(FL_TRY(read_state_file(path))).value_or(0);
  Result<ListeningSocket> listening = listen_tcp({std::string(kLoopback), saved_port}, ListenScope::loopback);
  if (!listening && saved_port != 0) {
    log::warning("{}. The listener moves, so its clients need `feedline env` again",
                 listening.error().message);
    listening = listen_tcp({std::string(kLoopback), 0}, ListenScope::loopback);
  }
  if (listening && listening->port != saved_port) {
    FL_TRY(replace_file(path, format_text("{}\n", listening->port)));
  }
  return listening;
}

struct TcpListener {
  Fd socket;
  HostAndPort address;  // Where clients reach the socket.
  bool is_wildcard = false;
};

Result<TcpListener> open_tcp_listener(const char* flag, const std::string& wanted,
                                      const std::string& port_file, ListenScope scope, Fd inherited) {
  const HostAndPort address =
      wanted.empty() ? HostAndPort{std::string(kLoopback)} : FL_TRY(parse_host_and_port(wanted));
  Result<ListeningSocket> listening = inherited        ? describe_listener(std::move(inherited))
                                      : wanted.empty() ? listen_on_saved_port(port_file)
                                                       : listen_tcp(address, scope);
  if (!wanted.empty() && failed_as(listening, ErrorKind::denied)) {
    return fail(ErrorKind::usage, "{}: {}, which needs --tls-cert and --tls-key, or else --insecure", flag,
                listening.error().message);
  }
  ListeningSocket open = FL_TRY(std::move(listening));
  return TcpListener{.socket = std::move(open.socket),
                     .address = {.host = open.is_wildcard ? host_name() : address.host, .port = open.port},
                     .is_wildcard = open.is_wildcard};
}

/// Returns an invalid descriptor for an empty path.
Result<Fd> open_unix_listener(const std::filesystem::path& path) {
  if (path.empty()) {
    return Fd();
  }
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  if ((exists(status) && !is_socket(status)) || connect_unix(path)) {
    return fail(ErrorKind::failed, "{} is {}. Choose another path", path.native(),
                is_socket(status) ? "in use" : "there already, and is no socket");
  }
  FL_TRY(make_private_folder(path.parent_path()));
  return listen_unix(path);
}

ListenScope scope_of(const Settings& settings) {
  return !settings.tls_cert.empty() || settings.insecure ? ListenScope::any : ListenScope::loopback;
}

}  // namespace

std::vector<int> ListeningSockets::descriptors() const {
  std::vector<int> all{socket.get(), flight_socket.get(), snapshotter_socket.get()};
  std::erase(all, -1);
  return all;
}

Result<ListeningSockets> open_listening_sockets(const DaemonHome& home, const Settings& settings,
                                                Inheritance& inherited) {
  const bool has_tls = !settings.tls_cert.empty();
  const ListenScope scope = scope_of(settings);
  inherited.sockets.resize(3);
  const auto inherit = [&](std::size_t index, std::string Settings::* address) {
    // A socket beyond loopback must not stay once its TLS is gone.
    const bool is_kept = inherited.settings.*address == settings.*address &&
                         (scope == ListenScope::any || scope == scope_of(inherited.settings));
    return is_kept ? std::move(inherited.sockets[index]) : Fd();
  };
  TcpListener web = FL_TRY(open_tcp_listener("--listen", settings.listen, home.state + "/port", scope,
                                             inherit(0, &Settings::listen)));
  TcpListener flight =
      FL_TRY(open_tcp_listener("--flight-listen", settings.flight_listen, home.state + "/flight-port", scope,
                               inherit(1, &Settings::flight_listen)));
  Fd snapshotter = inherit(2, &Settings::snapshotter);
  if (!snapshotter) {
    snapshotter =
        FL_TRY(open_unix_listener(settings.snapshotter).transform_error(with_context("--snapshotter")));
  }
  if (!settings.advertise.empty()) {
    const HostAndPort advertised = FL_TRY(parse_host_and_port(settings.advertise));
    flight.address.host = flight.is_wildcard ? advertised.host : flight.address.host;
    web.address = advertised;
  }

  const ClientCredentials clients =
      settings.is_member()
          ? ClientCredentials::of_cluster(settings.token)
          : ClientCredentials::of(FL_TRY(load_or_create_token(home.state + "/client-token")));
  const std::string monitor_file = home.state + "/monitor-token";
  FL_TRY(settings.monitor_token.empty() ? Result<>()
                                        : replace_file(monitor_file, settings.monitor_token + '\n'));
  return ListeningSockets{
      .socket = std::move(web.socket),
      .flight_socket = std::move(flight.socket),
      .snapshotter_socket = std::move(snapshotter),
      .endpoint = {.url = format_text("{}://{}", has_tls ? "https" : "http", web.address.text()),
                   .access_key = clients.access_key,
                   .secret_key = clients.secret_key,
                   .token = clients.token,
                   .ca_file = settings.tls_ca,
                   .flight_url = format_text("{}://{}", has_tls ? "grpc+tls" : "grpc", flight.address.text()),
                   .monitor_token = FL_TRY(load_or_create_token(monitor_file))}};
}

}  // namespace feedline
