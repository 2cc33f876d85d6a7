#include "frontends/peer/peer_service.h"

#include "crypto/digest.h"

namespace feedline::peer {
namespace {

/// Heartbeats stop once a response has stalled for this long, so that the requester notices a hung disk and
/// tries another peer. A read of cached chunks gets less time than other requests.
constexpr Duration kCachedReadStallTimeout = 5s;
constexpr Duration kFetchStallTimeout = 2min;

Result<> reject_request(http::Exchange& exchange, int status, const std::string& reason) {
  return exchange.respond(status, "Content-Type: text/plain\r\n", reason + '\n');
}

}  // namespace

PeerService::PeerService(cluster::Cluster& cluster, http::Handler& fallback)
    : cluster_(cluster), fallback_(fallback), heartbeat_ticker_(cluster::kHeartbeatInterval, [this] {
        const MutexLock lock(mutex_);
        std::ranges::for_each(responses_, &FramedResponse::send_heartbeat);
      }) {}

http::Traffic PeerService::traffic_of(const http::Request& request) const {
  return request.target.starts_with(cluster::kPeerPath) ? http::Traffic::peers
                                                        : fallback_.traffic_of(request);
}

void PeerService::serve(http::Exchange& exchange) {
  if (!exchange.request().target.starts_with(cluster::kPeerPath)) {
    fallback_.serve(exchange);
  } else if (!serve_peer(exchange)) {
    exchange.abort_response();
  }
}

Result<> PeerService::serve_peer(http::Exchange& exchange) {
  const http::Request& request = exchange.request();
  if (request.target != format_text("{}{}", cluster::kPeerPath, cluster::kProtocol)) {
    return reject_request(exchange, 426, format_text("this member speaks protocol {}", cluster::kProtocol));
  }
  const std::uint64_t size = parse_number<std::uint64_t>(request.header("content-length")).value_or(0);
  if (size == 0 || size > cluster::kMaxMessageBytes ||
      !cluster::is_valid_proof(request.header(cluster::kProofHeader), cluster_.cipher(), size)) {
    return reject_request(exchange, 401, "the token is wrong");
  }
  std::string encrypted;
  FL_TRY(exchange.read_body(append_to(encrypted)));
  const Result<cluster::PeerMessage> message = cluster::decrypt_message(cluster_.cipher(), "", encrypted);
  if (!message) {
    return reject_request(exchange, message.error().kind == ErrorKind::denied ? 401 : 501,
                          message.error().message);
  }
  exchange.connection().mark_authenticated();
  return respond(exchange, encrypted, *message);
}

Result<> PeerService::respond(http::Exchange& exchange, std::string_view encrypted,
                              const cluster::PeerMessage& message) {
  const auto* chunks = std::get_if<cluster::GetChunks>(&message);
  const bool is_cached_only = chunks != nullptr && chunks->effort == cluster::MissPolicy::cached_only;
  cluster::PeerTraffic::Counts& counts = cluster_.members().traffic().of(message);
  ++counts.calls_served;
  FramedResponse response(exchange, cluster_.cipher(), encrypted,
                          {.stall_timeout = is_cached_only ? kCachedReadStallTimeout : kFetchStallTimeout,
                           .buffers_frames = is_cached_only,
                           .sent_bytes = counts.sent_bytes});

  MutexLock lock(mutex_);
  const auto entry = responses_.insert(responses_.end(), &response);
  lock.unlock();
  const Result<> handled = cluster_.handle_request(message, response);
  lock.lock();
  responses_.erase(entry);
  lock.unlock();
  return handled.and_then([&] { return response.finish(); });
}

}  // namespace feedline::peer
