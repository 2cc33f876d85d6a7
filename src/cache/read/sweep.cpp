#include "cache/read/sweep.h"

namespace feedline {

unsigned weight_of(std::uint64_t bytes) {
  // 32 large requests fill the window. They carry 2 GB/s, and their buffers take 32 MiB.
  constexpr std::uint64_t kBytesPerWeight = 256 * kKiB;
  constexpr std::uint64_t kMaxWeight = 8;
  return static_cast<unsigned>(std::min(1 + (bytes / kBytesPerWeight), kMaxWeight));
}

Sweep::Sweep(Fetcher& fetcher, Scheduler& scheduler, Options options)
    : fetcher_(fetcher),
      scheduler_(scheduler),
      options_(std::move(options)),
      cancel_([this] { return scheduler_.stopping()() || options_.cancel(); }) {}

Result<> Sweep::add(const Object& object, std::uint64_t start, const std::function<bool()>& may_go_on) {
  if (options_.fetch ? object.size == 0 : fetcher_.has_all_of(object)) {
    options_.on_part(object, object.size, {});
    return {};
  }
  const auto shared = std::make_shared<const Object>(object);
  const std::uint64_t groups = divide_up(object.chunks(), kGroupChunks);
  for (std::uint64_t done = 0; done < groups; ++done) {
    if (may_go_on && !may_go_on()) {
      return cancelled();
    }
    FL_TRY(submit(shared,
                  {.first = ((start / kGroupChunks) + done) % groups * kGroupChunks, .count = kGroupChunks}));
  }
  return {};
}

Result<> Sweep::submit(const std::shared_ptr<const Object>& object, Run run) {
  if (full_ || cancel_()) {
    return cancelled();
  }
  {
    const MutexLock lock(mutex_);
    ++jobs_;
  }
  const unsigned weight = weight_of(object->bytes_in(run.first, run.count));
  if (!scheduler_.submit(options_.priority, weight, [this, object, run] { fetch(*object, run); }, cancel_)) {
    leave();
    return cancelled();
  }
  return {};
}

void Sweep::wait() {
  MutexLock lock(mutex_);
  idle_.wait(lock, [&] { return jobs_ == 0; });
}

void Sweep::fetch(const Object& object, Run run) {
  if (!full_ && !cancel_()) {
    std::uint64_t untold = object.bytes_in(run.first, run.count);
    Fetcher::Terms terms = options_.terms;
    terms.on_stored = [&](std::uint64_t bytes) {
      bytes = std::min(bytes, untold);
      untold -= bytes;
      options_.on_part(object, bytes, {});
    };
    const Result<Fetcher::Outcome> outcome =
        options_.fetch ? options_.fetch(object, run, cancel_) : fetcher_.fetch(object, run, terms, cancel_);
    if (outcome == Fetcher::Outcome::no_room) {
      full_ = true;
    } else if (untold > 0) {
      options_.on_part(object, untold, outcome.transform([](auto) {}));
    }
  }
  leave();
}

void Sweep::leave() {
  const MutexLock lock(mutex_);
  if (--jobs_ == 0) {
    idle_.notify_all();
  }
}

}  // namespace feedline
