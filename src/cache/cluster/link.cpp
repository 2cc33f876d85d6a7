#include "cache/cluster/link.h"

#include "base/log.h"
#include "base/packing.h"
#include "sources/rest.h"

namespace feedline::cluster {
namespace {

constexpr Duration kTidyAfter = 30s;

/// A member that is too busy is asked again after each pause, so many times.
constexpr Duration kBusyPause = 50ms;
constexpr int kBusyRounds = 20;

/// Puts frames together from the pieces in which they arrive.
class Frames {
 public:
  Frames(const Link::Means& means, std::string_view question, const Link::Receiver& receiver,
         const Cancel& cancel)
      : means_(means), question_(question), receiver_(receiver), cancel_(cancel) {}

  Result<> take(std::string_view piece) {
    while (fill(head_bytes_, sizeof(FrameHead), piece)) {
      const auto head = unpack_whole<FrameHead>(head_bytes_).value_or(FrameHead());
      if (head.sealed_bytes > kMaxMessageBytes || head.raw_bytes > kChunkBytes) {
        return fail(ErrorKind::denied, "what it sends is damaged");
      }
      if (head.raw_bytes > 0 && !memory_) {
        memory_ = means_.buffers.take(head.raw_bytes, cancel_);
        FL_TRY(memory_ ? Result<>() : cancelled());
      }
      if (!fill(sealed_, head.sealed_bytes, piece) || !fill(raw_, head.raw_bytes, piece)) {
        break;
      }
      if (head.sealed_bytes > 0) {
        Result<Message> message = open_message(means_.cipher, frame_context(question_, count_++), sealed_);
        FL_TRY(message ? Result<>() : std::unexpected(message.error()));
        received_ = receiver_(*std::move(message), std::exchange(raw_, {}));
        FL_TRY(received_);
      }
      head_bytes_.clear();
      sealed_.clear();
      raw_.clear();
      memory_.reset();
    }
    return {};
  }

  [[nodiscard]] bool receiver_has_failed() const { return !received_; }

 private:
  /// Returns whether it is full.
  static bool fill(std::string& part, std::size_t size, std::string_view& piece) {
    const std::string_view taken = piece.substr(0, size - part.size());
    part.reserve(std::min<std::size_t>(size, kChunkBytes));
    part.append(taken);
    piece.remove_prefix(taken.size());
    return part.size() == size;
  }

  const Link::Means& means_;
  const std::string_view question_;
  const Link::Receiver& receiver_;
  const Cancel& cancel_;
  std::string head_bytes_;
  std::string sealed_;
  std::string raw_;
  MemoryBudget::Share memory_;
  std::uint64_t count_ = 0;
  Result<> received_;
};

Result<> check_answer(const HttpResponse& response) {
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

Result<> Link::call(const Message& question, const Receiver& receiver, const Cancel& cancel) {
  const std::string sealed = seal_message(means_.cipher, "", question);
  if (sealed.size() > kMaxMessageBytes) {
    return fail(ErrorKind::too_large, "a message between members has at most {}",
                format_size(kMaxMessageBytes));
  }
  for (int round = 1;; ++round) {
    Result<> outcome = call_once(sealed, receiver, cancel);
    if (outcome || outcome.error().kind != ErrorKind::throttled || round == kBusyRounds) {
      return outcome;
    }
    if (!sleep_for(kBusyPause, cancel)) {
      return cancelled();
    }
  }
}

Result<> Link::call_once(const std::string& sealed, const Receiver& receiver, const Cancel& cancel) {
  Instant heard = SteadyClock::now();
  bool is_suspect = false;
  const Payload body{.size = sealed.size(), .read = [&](std::uint64_t offset, std::span<char> out) {
                       heard = SteadyClock::now();
                       return payload_of(sealed).read(offset, out);
                     }};
  // The silence may be our own, if this thread has had no turn. So the socket gets one more look.
  const Cancel stop = [&] {
    const bool is_silent = SteadyClock::now() - heard > kSilenceLimit;
    return (std::exchange(is_suspect, is_silent) && is_silent) || cancel();
  };
  Frames frames(means_, sealed, receiver, cancel);
  Result<> outcome =
      client()
          ->send({.method = "POST",
                  .url = format_text("{}{}{}", url_, kPeerPath, kProtocol),
                  .headers = {{std::string(kProofHeader), proof_for(means_.cipher, sealed.size())}},
                  .body = body},
                 stop,
                 [&](const HttpResponse&, std::string_view piece) {
                   return frames.take(piece).transform([&] { heard = SteadyClock::now(); });
                 })
          .and_then(check_answer);
  if (outcome || frames.receiver_has_failed()) {
    return outcome;
  }
  if (cancel()) {
    return cancelled();
  }
  const ErrorKind kind = outcome.error().kind;
  if (kind == ErrorKind::throttled || kind == ErrorKind::not_found) {
    return outcome;
  }
  const std::string cause = kind == ErrorKind::cancelled ? "it does not answer" : outcome.error().message;
  set_down(cause);
  return fail(ErrorKind::unavailable, "{}", cause);
}

Result<Message> Link::ask(const Message& question, const Cancel& cancel) {
  Result<Message> answer = fail(ErrorKind::unavailable, "its answer is empty");
  const Receiver keep = [&](Message message, const std::string&) {
    answer = std::move(message);
    return Result<>();
  };
  FL_TRY(call(question, keep, cancel));
  return answer;
}

Result<Greeting> Link::greet(const Cancel& cancel) {
  const Message answer = FL_TRY(ask(Hello(), cancel));
  const auto* greeting = std::get_if<Greeting>(&answer);
  if (greeting == nullptr) {
    return fail(ErrorKind::failed, "it does not say who it is");
  }
  const MutexLock lock(mutex_);
  if (SteadyClock::now() >= shunned_until_ && !is_up_.exchange(true)) {
    log::info("the member at {} answers", url_);
    problem_.clear();
    ++means_.turns;
  }
  return *greeting;
}

void Link::set_down(const std::string& cause, Duration shunned_for) {
  const MutexLock lock(mutex_);
  if (is_up_.exchange(false)) {
    log::warning("going on without the member at {}: {}", url_, cause);
    ++means_.turns;
  }
  problem_ = cause;
  shunned_until_ = std::max(shunned_until_, SteadyClock::now() + shunned_for);
}

void Link::tidy() {
  const MutexLock lock(mutex_);
  if (SteadyClock::now() - last_used_ > kTidyAfter) {
    client_.reset();
  }
}

std::string Link::problem() const {
  const MutexLock lock(mutex_);
  return problem_;
}

std::shared_ptr<HttpClient> Link::client() {
  const MutexLock lock(mutex_);
  last_used_ = SteadyClock::now();
  return client_ =
             client_ ? client_ : std::make_shared<HttpClient>(HttpClient::Options{.ca_file = means_.ca_file});
}

}  // namespace feedline::cluster
