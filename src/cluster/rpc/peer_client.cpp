#include "cluster/rpc/peer_client.h"

#include "base/log.h"
#include "base/packing.h"
#include "sources/rest/rest.h"

namespace feedline::cluster {
namespace {

constexpr Duration kIdleConnectionTimeout = 30s;

/// A request to a peer that is too busy is retried after this pause, up to this many attempts.
constexpr Duration kBusyPause = 50ms;
constexpr int kMaxBusyAttempts = 20;

constexpr std::string_view kSilent = "it does not answer";

/// While the peer answers others, one call may be silent for this many times the limit.
constexpr int kStalledCallFactor = 2;

/// Puts frames together from the pieces in which they arrive.
class FrameDecoder {
 public:
  FrameDecoder(const PeerClient::SharedState& shared, std::string_view request,
               const PeerClient::Receiver& receiver, const Cancel& cancel)
      : shared_(shared), request_(request), receiver_(receiver), cancel_(cancel) {}

  Result<> feed(std::string_view piece) {
    while (fill(header_bytes_, sizeof(FrameHeader), piece)) {
      const auto header = unpack_whole<FrameHeader>(header_bytes_).value_or(FrameHeader());
      if (header.encrypted_bytes > kMaxMessageBytes || header.raw_bytes > kChunkBytes) {
        return fail(ErrorKind::denied, "what it sends is damaged");
      }
      if (header.raw_bytes > 0 && !memory_) {
        memory_ = shared_.buffers.acquire(header.raw_bytes, cancel_);
        FL_TRY(memory_ ? Result<>() : cancelled());
      }
      if (!fill(encrypted_, header.encrypted_bytes, piece) || !fill_raw(header.raw_bytes, piece)) {
        break;
      }
      if (header.encrypted_bytes > 0) {
        PeerMessage message =
            FL_TRY(decrypt_message(shared_.cipher, frame_context(request_, message_count_++), encrypted_));
        receiver_result_ = receiver_(std::move(message), std::exchange(raw_, {}));
        FL_TRY(receiver_result_);
      }
      header_bytes_.clear();
      encrypted_.clear();
      raw_ = {};
      raw_filled_ = 0;
      memory_.reset();
    }
    return {};
  }

  [[nodiscard]] bool receiver_has_failed() const { return !receiver_result_; }
  [[nodiscard]] bool has_received() const { return message_count_ > 0; }

 private:
  /// Moves bytes from `piece` to `part`. Returns whether `part` has reached `size`.
  static bool fill(std::string& part, std::size_t size, std::string_view& piece) {
    const std::string_view taken = piece.substr(0, size - part.size());
    part.reserve(std::min<std::size_t>(size, kChunkBytes));
    part.append(taken);
    piece.remove_prefix(taken.size());
    return part.size() == size;
  }

  bool fill_raw(std::size_t size, std::string_view& piece) {
    if (raw_.size() != size) {
      raw_ = Buffer(size);
    }
    const std::size_t copied = piece.copy(raw_.span().subspan(raw_filled_).data(), size - raw_filled_);
    piece.remove_prefix(copied);
    raw_filled_ += copied;
    return raw_filled_ == size;
  }

  const PeerClient::SharedState& shared_;
  const std::string_view request_;
  const PeerClient::Receiver& receiver_;
  const Cancel& cancel_;
  std::string header_bytes_;
  std::string encrypted_;
  Buffer raw_;
  std::size_t raw_filled_ = 0;
  MemoryBudget::Allocation memory_;
  std::uint64_t message_count_ = 0;
  Result<> receiver_result_;
};

Result<> check_status(const HttpResponse& response) {
  switch (response.status) {
    case 200:
      return {};
    case 401:
      return fail(ErrorKind::denied, "it has another FEEDLINE_TOKEN");
    case 426:
      return fail(ErrorKind::denied, "it speaks another protocol than {}: {}", kProtocol,
                  quoted_message(trim(response.body)));
    case 501:
      return fail(ErrorKind::not_found, "its release is too old for this");
    case 503:
      return fail(ErrorKind::throttled, "it is too busy");
    default:
      return fail(ErrorKind::denied, "it answers {}, so it is in no cluster", response.status);
  }
}

}  // namespace

Result<> PeerClient::call(const PeerMessage& request, const Receiver& receiver, const Cancel& cancel) {
  const std::string encrypted = encrypt_message(shared_.cipher, "", request);
  if (encrypted.size() > kMaxMessageBytes) {
    return fail(ErrorKind::too_large, "a message between members has at most {}",
                format_size(kMaxMessageBytes));
  }
  PeerTraffic::Counts& counts = shared_.traffic.of(request);
  bool was_disconnected = false;
  for (int attempt = 1;; ++attempt) {
    ++counts.calls_made;
    counts.sent_bytes += encrypted.size();
    Outcome outcome = Outcome::final;
    Result<> result = call_once(encrypted, receiver, cancel, outcome);
    // A peer that is full closes idle connections, so one lost connection doesn't mean that it is down.
    if (outcome == Outcome::disconnected && std::exchange(was_disconnected, true)) {
      set_down(result.error().message);
      return result;
    }
    if (outcome == Outcome::final || attempt >= kMaxBusyAttempts) {
      return result;
    }
    if (outcome == Outcome::turned_away && !sleep_for(kBusyPause, cancel)) {
      return cancelled();
    }
  }
}

Result<> PeerClient::call_once(const std::string& encrypted, const Receiver& receiver, const Cancel& cancel,
                               Outcome& outcome) {
  Instant last_activity = SteadyClock::now();
  const auto peer_is_silent = [&] {
    return SteadyClock::now() - std::max(last_activity, last_heard_.load()) > shared_.silence_limit.get();
  };
  const Payload body{.size = encrypted.size(), .read = [&](std::uint64_t offset, std::span<char> out) {
                       last_activity = SteadyClock::now();
                       return payload_of(encrypted).read(offset, out);
                     }};
  const Cancel stop = [&] {
    return peer_is_silent() ||
           SteadyClock::now() - last_activity > kStalledCallFactor * shared_.silence_limit.get() || cancel();
  };
  FrameDecoder frames(shared_, encrypted, receiver, cancel);
  const HttpRequest request{
      .method = "POST",
      .url = format_text("{}{}{}", url_, kPeerPath, kProtocol),
      .headers = {{std::string(kProofHeader), proof_for(shared_.cipher, encrypted.size())}},
      .body = body};
  const HttpClient::BodySink sink = [&](const HttpResponse&, std::string_view piece) {
    shared_.silence_limit.record(SteadyClock::now() - last_activity);
    if (is_in_other_zone_) {
      shared_.traffic.other_zone_bytes += piece.size();
    }
    return frames.feed(piece).transform([&] { last_heard_ = last_activity = SteadyClock::now(); });
  };
  Result<> result = http_client()->send(request, stop, sink).and_then(check_status);
  if (result || frames.receiver_has_failed() || failed_as(result, ErrorKind::not_found)) {
    return result;
  }
  if (cancel()) {
    return cancelled();
  }
  const ErrorKind kind = result.error().kind;
  if (kind == ErrorKind::throttled) {
    last_heard_ = SteadyClock::now();
    outcome = Outcome::turned_away;
    return result;
  }
  if (kind == ErrorKind::cancelled && !peer_is_silent()) {
    return fail(ErrorKind::throttled, "it is too busy");
  }
  const std::string cause = kind == ErrorKind::cancelled ? std::string(kSilent) : result.error().message;
  if (kind == ErrorKind::cancelled || kind == ErrorKind::denied) {
    set_down(cause);
  } else if (!frames.has_received()) {
    outcome = Outcome::disconnected;
  }
  return fail(ErrorKind::unavailable, "{}", cause);
}

Result<PeerMessage> PeerClient::call_unary(const PeerMessage& request, const Cancel& cancel) {
  Result<PeerMessage> response = fail(ErrorKind::unavailable, "its answer is empty");
  const Receiver save_response = [&](PeerMessage message, const Buffer&) {
    response = std::move(message);
    return Result<>();
  };
  FL_TRY(call(request, save_response, cancel));
  return response;
}

Result<PingResponse> PeerClient::ping(const Cancel& cancel, const Ping& request) {
  PingResponse response = FL_TRY(call_for<PingResponse>(request, cancel));
  const MutexLock lock(mutex_);
  if (SteadyClock::now() >= banned_until_ && !is_up_.exchange(true)) {
    log::info("the member at {} answers", url_);
    // A peer that is back so soon was only slow.
    if (const Duration absence = SteadyClock::now() - down_since_.load();
        problem_ == kSilent && absence < shared_.silence_limit.get()) {
      shared_.silence_limit.record(shared_.silence_limit.get());
    }
    problem_.clear();
    ++shared_.status_changes;
  }
  return response;
}

void PeerClient::set_down(const std::string& cause, Duration banned_for) {
  const MutexLock lock(mutex_);
  if (is_up_) {
    down_since_ = SteadyClock::now();
    is_up_ = false;
    log::warning("going on without the member at {}: {}", url_, cause);
    ++shared_.status_changes;
  }
  problem_ = cause;
  banned_until_ = std::max(banned_until_, SteadyClock::now() + banned_for);
}

void PeerClient::close_idle_connections() {
  const MutexLock lock(mutex_);
  if (SteadyClock::now() - last_used_ > kIdleConnectionTimeout) {
    http_client_.reset();
  }
}

std::string PeerClient::problem() const {
  const MutexLock lock(mutex_);
  return problem_;
}

std::shared_ptr<HttpClient> PeerClient::http_client() {
  const MutexLock lock(mutex_);
  last_used_ = SteadyClock::now();
  if (!http_client_) {
    http_client_ = std::make_shared<HttpClient>(HttpClient::Options{.ca_file = shared_.ca_file});
  }
  return http_client_;
}

}  // namespace feedline::cluster
