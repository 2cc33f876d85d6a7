#pragma once

#include <mutex>

#include "cache/cluster/outlet.h"
#include "frontends/http/exchange.h"

namespace feedline::peer {

/// The answer to one question of another member, as frames in the body of a response.
class Answer final : public cluster::Outlet {
 public:
  struct Options {
    Duration patience;  ///< With nothing to send for so long, it is given up.
    bool gathers;       ///< Small frames wait for each other, since the next is never long in coming.
  };

  /// `question` is the sealed one, and must outlive this.
  Answer(http::Exchange& exchange, const Cipher& cipher, std::string_view question, Options options)
      : exchange_(exchange), cipher_(cipher), question_(question), options_(options) {}

  Result<> send(const cluster::Message& message) override { return send(message, ""); }
  Result<> send(const cluster::Message& message, std::string_view raw) override;
  Result<> send(const cluster::Message& message, const Fd& file, std::uint64_t position,
                std::uint64_t size) override;
  [[nodiscard]] const Cancel& cancel() const override { return cancel_; }

  Result<> finish();

  /// Sends a heartbeat if one is due. Another thread calls it, and it doesn't wait.
  void beat();

 private:
  void gather(const cluster::Message& message, std::uint64_t raw_bytes);
  Result<> flush_if_due();

  /// `more` sends so many bytes after those that are gathered.
  Result<> flush(std::uint64_t more_bytes = 0, const std::function<Result<>()>& more = {});

  http::Exchange& exchange_;
  const Cipher& cipher_;
  const std::string_view question_;
  const Options options_;
  std::string gathered_;
  std::uint64_t frames_ = 0;
  std::atomic<bool> is_given_up_ = false;
  const Cancel cancel_ = [this] { return is_given_up_.load(); };

  std::mutex mutex_;  // Guards the connection, and these two.
  Instant progressed_ = SteadyClock::now();
  Instant sent_ = progressed_;
};

}  // namespace feedline::peer
