#include "frontends/peer/framed_response.h"

#include "base/packing.h"

namespace feedline::peer {
namespace {

/// Up to this size, copying bytes into the buffer costs less than a separate system call.
constexpr std::uint64_t kMaxBufferedBytes = 256 * kKiB;

}  // namespace

Result<> FramedResponse::send(const cluster::PeerMessage& message, std::string_view raw) {
  buffer_message(message, raw.size());
  if (raw.size() >= kMaxBufferedBytes) {
    return flush(raw.size(), [&] { return exchange_.connection().send(raw); });
  }
  buffer_ += raw;
  return flush_if_due();
}

Result<> FramedResponse::send(const cluster::PeerMessage& message, const Fd& file, std::uint64_t position,
                              std::uint64_t size) {
  buffer_message(message, size);
  if (size >= kMaxBufferedBytes && exchange_.connection().can_send_files()) {
    return flush(size, [&] { return exchange_.connection().send_file(file, position, size); });
  }
  // If the read fails, the checksums won't match, and the requester asks again with verification.
  buffer_.resize(buffer_.size() + size);
  std::ignore = read_at(file, std::span(buffer_).last(size), position);
  return flush_if_due();
}

Result<> FramedResponse::finish() {
  return exchange_.end_http_chunks(std::move(buffer_));
}

void FramedResponse::send_heartbeat() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || is_abandoned_ || SteadyClock::now() - last_send_ < cluster::kHeartbeatInterval / 2) {
    return;
  }
  http::Connection& connection = exchange_.connection();
  is_abandoned_ = SteadyClock::now() - last_progress_ > options_.stall_timeout || connection.has_hung_up() ||
                  (connection.is_writable() && !exchange_.send_http_chunk(bytes_of(cluster::FrameHeader())));
  last_send_ = SteadyClock::now();
}

void FramedResponse::buffer_message(const cluster::PeerMessage& message, std::uint64_t raw_bytes) {
  const std::string encrypted =
      cluster::encrypt_message(cipher_, cluster::frame_context(request_, frames_++), message);
  buffer_ += bytes_of(cluster::FrameHeader{static_cast<std::uint32_t>(encrypted.size()),
                                           static_cast<std::uint32_t>(raw_bytes)});
  buffer_ += encrypted;
  options_.sent_bytes += encrypted.size();
}

Result<> FramedResponse::flush_if_due() {
  return options_.buffers_frames && buffer_.size() < kMaxBufferedBytes ? Result<>() : flush();
}

Result<> FramedResponse::flush(std::uint64_t more_bytes, const std::function<Result<>()>& more) {
  const std::scoped_lock lock(mutex_);
  Result<> sent =
      exchange_.send_http_chunk(buffer_, more_bytes).and_then([&] { return more ? more() : Result<>(); });
  buffer_.clear();
  last_send_ = last_progress_ = SteadyClock::now();
  is_abandoned_ = is_abandoned_ || !sent;
  return sent;
}

}  // namespace feedline::peer
