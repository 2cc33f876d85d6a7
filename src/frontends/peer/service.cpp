#include "frontends/peer/service.h"

#include "base/digest.h"

namespace feedline::peer {
namespace {

/// A member whose disk hangs still has a heart. So it beats only this long for what is at hand, and for the
/// rest.
constexpr Duration kLookPatience = 5s;
constexpr Duration kWorkPatience = 2min;

Result<> turn_away(http::Exchange& exchange, int status, const std::string& reason) {
  return exchange.respond(status, "Content-Type: text/plain\r\n", reason + '\n');
}

}  // namespace

Service::Service(cluster::Cluster& cluster, http::Service& rest)
    : cluster_(cluster), rest_(rest), heart_(cluster::kHeartbeat, [this] {
        const MutexLock lock(mutex_);
        std::ranges::for_each(answers_, &Answer::beat);
      }) {}

void Service::serve(http::Exchange& exchange) {
  if (!exchange.request().target.starts_with(cluster::kPeerPath)) {
    rest_.serve(exchange);
  } else if (!serve_member(exchange)) {
    exchange.abandon();
  }
}

Result<> Service::serve_member(http::Exchange& exchange) {
  const http::Request& request = exchange.request();
  if (request.target != format_text("{}{}", cluster::kPeerPath, cluster::kProtocol)) {
    return turn_away(exchange, 426, format_text("this member speaks protocol {}", cluster::kProtocol));
  }
  const std::uint64_t size = parse_number<std::uint64_t>(request.header("content-length")).value_or(0);
  if (size == 0 || size > cluster::kMaxMessageBytes ||
      !is_same_secret(request.header(cluster::kProofHeader), cluster::proof_for(cluster_.cipher(), size))) {
    return turn_away(exchange, 401, "the token is wrong");
  }
  std::string sealed;
  FL_TRY(exchange.read_body(append_to(sealed)));
  const Result<cluster::Message> question = cluster::open_message(cluster_.cipher(), "", sealed);
  if (!question) {
    return turn_away(exchange, question.error().kind == ErrorKind::denied ? 401 : 501,
                     question.error().message);
  }
  exchange.connection().trust();
  return answer(exchange, sealed, *question);
}

Result<> Service::answer(http::Exchange& exchange, std::string_view sealed,
                         const cluster::Message& question) {
  const auto* chunks = std::get_if<cluster::GetChunks>(&question);
  const bool is_look = chunks != nullptr && chunks->effort == cluster::Effort::look;
  Answer answer(exchange, cluster_.cipher(), sealed,
                {.patience = is_look ? kLookPatience : kWorkPatience, .gathers = is_look});

  MutexLock lock(mutex_);
  const auto entry = answers_.insert(answers_.end(), &answer);
  lock.unlock();
  const Result<> answered = cluster_.answer(question, answer);
  lock.lock();
  answers_.erase(entry);
  lock.unlock();
  return answered.and_then([&] { return answer.finish(); });
}

}  // namespace feedline::peer
