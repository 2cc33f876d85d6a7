#include "frontends/peer/answer.h"

#include "base/packing.h"

namespace feedline::peer {
namespace {

/// Up to this, copying bytes costs less than a system call of their own.
constexpr std::uint64_t kGatheredBytes = 256 * kKiB;

}  // namespace

Result<> Answer::send(const cluster::Message& message, std::string_view raw) {
  gather(message, raw.size());
  if (raw.size() >= kGatheredBytes) {
    return flush(raw.size(), [&] { return exchange_.connection().send(raw); });
  }
  gathered_ += raw;
  return flush_if_due();
}

Result<> Answer::send(const cluster::Message& message, const Fd& file, std::uint64_t position,
                      std::uint64_t size) {
  gather(message, size);
  if (size >= kGatheredBytes && exchange_.connection().can_send_files()) {
    return flush(size, [&] { return exchange_.connection().send_file(file, position, size); });
  }
  // If the disk fails, the checksums don't fit, and the asker has this member look into it.
  gathered_.resize(gathered_.size() + size);
  std::ignore = read_at(file, std::span(gathered_).last(size), position);
  return flush_if_due();
}

Result<> Answer::finish() {
  FL_TRY(gathered_.empty() ? Result<>() : flush());
  return exchange_.end_pieces();
}

void Answer::beat() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || is_given_up_ || SteadyClock::now() - sent_ < cluster::kHeartbeat / 2) {
    return;
  }
  http::Connection& connection = exchange_.connection();
  is_given_up_ = SteadyClock::now() - progressed_ > options_.patience || connection.has_hung_up() ||
                 (connection.is_writable() && !exchange_.send_piece(bytes_of(cluster::FrameHead())));
  sent_ = SteadyClock::now();
}

void Answer::gather(const cluster::Message& message, std::uint64_t raw_bytes) {
  const std::string sealed =
      cluster::seal_message(cipher_, cluster::frame_context(question_, frames_++), message);
  gathered_ += bytes_of(
      cluster::FrameHead{static_cast<std::uint32_t>(sealed.size()), static_cast<std::uint32_t>(raw_bytes)});
  gathered_ += sealed;
}

Result<> Answer::flush_if_due() {
  return options_.gathers && gathered_.size() < kGatheredBytes ? Result<>() : flush();
}

Result<> Answer::flush(std::uint64_t more_bytes, const std::function<Result<>()>& more) {
  const std::scoped_lock lock(mutex_);
  Result<> sent =
      exchange_.send_piece(gathered_, more_bytes).and_then([&] { return more ? more() : Result<>(); });
  gathered_.clear();
  sent_ = progressed_ = SteadyClock::now();
  is_given_up_ = is_given_up_ || !sent;
  return sent;
}

}  // namespace feedline::peer
