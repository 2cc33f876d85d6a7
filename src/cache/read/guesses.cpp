#include "cache/read/guesses.h"

namespace feedline {
namespace {

/// A loader reads in bursts, one for each step of training. Guessing pauses between them, and ends with them.
constexpr Duration kPauseAfter = 1s;
constexpr Duration kEndAfter = 30s;
constexpr Duration kPausePoll = 10ms;

/// Whatever was missed after a guess had ended would be missed by another too, for a while.
constexpr Duration kCoolDown = 5s;
constexpr int kCoolDownPerRun = 4;

constexpr unsigned kMaxGuesses = 16;

}  // namespace

void Guesses::start(const std::shared_ptr<Audience>& audience, std::string spared, Plan plan,
                    std::function<bool()> is_ahead) {
  Instant next_guess = audience->next_guess_;
  if (SteadyClock::now() < next_guess || running_ >= kMaxGuesses ||
      !audience->next_guess_.compare_exchange_strong(next_guess, Instant::max())) {
    return;
  }
  ++running_;
  const auto end = [this, audience](Duration cool_down) {
    audience->next_guess_ = SteadyClock::now() + cool_down;
    --running_;
  };
  const bool spawned = threads_.spawn([this, audience, end, spared = std::move(spared),
                                       plan = std::move(plan), is_ahead = std::move(is_ahead)] {
    const Instant start = SteadyClock::now();
    Sweep sweep(fetcher_, scheduler_, {.terms = {.claim = {.spared = spared}}});
    const Cancel ended = [&] {
      return audience->idle_for() > kEndAfter || sweep.is_full() || scheduler_.stopping()();
    };
    const auto may_go_on = [&] {
      while ((audience->idle_for() > kPauseAfter || is_ahead()) && sleep_for(kPausePoll, ended)) {
      }
      return !ended();
    };
    // A reader that needs the same will meet the same error, and report it.
    std::ignore = plan(sweep, may_go_on);
    sweep.wait();
    const Duration took = SteadyClock::now() - start;
    end(audience->idle_for() > kEndAfter ? 0s : std::clamp(kCoolDownPerRun * took, kCoolDown, 2 * kEndAfter));
  });
  if (!spawned) {
    end(kCoolDown);
  }
}

}  // namespace feedline
