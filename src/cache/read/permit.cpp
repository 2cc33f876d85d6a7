#include "cache/read/permit.h"

namespace feedline {
namespace {

/// With a time to live of zero, each read would otherwise be a request.
constexpr Duration kShortestTerm = 1s;

constexpr std::uint64_t kMaxPermittedFolders = 100'000;

/// About the time in which a source answers one request, and so makes room for another.
constexpr Duration kFullQueuePause = 10ms;

}  // namespace

Permit::Permit(Duration term, Reach reach, ResilientSource& source, Scheduler& scheduler)
    : term_(std::max(term, kShortestTerm)),
      reach_(reach),
      source_(source),
      scheduler_(scheduler),
      folders_(kMaxPermittedFolders) {}

Result<> Permit::check(const Object& object, const Cancel& cancel) {
  while (!covers(object.key)) {
    const Cancel is_called_off = [&] { return scheduler_.stopping()() || cancel(); };
    const Cancel stop = [&] { return source_.health().in_outage() || is_called_off(); };
    const std::shared_ptr<Question> question = ask(object.key);
    if (!question && sleep_for(kFullQueuePause, stop)) {
      continue;
    }
    const auto answer = question ? question->answer.wait(stop) : std::nullopt;
    if (!answer) {
      return is_called_off() ? cancelled() : Result<>();
    }
    // A refusal of another object may be about that one alone.
    if (*answer || question->key == object.key) {
      return *answer;
    }
  }
  return {};
}

void Permit::renew(Instant asked, std::string_view key) {
  valid_until_ = std::max(valid_until_.load(), asked + term_);
  if (reach_ == Reach::folder) {
    const MutexLock lock(mutex_);
    folders_.put(scope_of(key), true);
  }
}

bool Permit::covers(std::string_view key) {
  if (SteadyClock::now() > valid_until_.load() || reach_ == Reach::source) {
    return SteadyClock::now() <= valid_until_.load();
  }
  const MutexLock lock(mutex_);
  return folders_.find(parent_prefix(key)) != nullptr;
}

std::string Permit::scope_of(std::string_view key) const {
  return std::string(reach_ == Reach::folder ? parent_prefix(key) : "");
}

/// Null if the queue is full.
std::shared_ptr<Permit::Question> Permit::ask(const std::string& key) {
  const MutexLock lock(mutex_);
  if (const auto open = open_.find(scope_of(key)); open != open_.end()) {
    return open->second;
  }
  const auto question = std::make_shared<Question>(key);
  const bool submitted = scheduler_.try_submit(Priority::reader, 1, [this, question] {
    const Instant asked = SteadyClock::now();
    const Result<ObjectInfo> object = source_.stat(question->key, scheduler_.stopping());
    const bool refused =
        !object && (object.error().kind == ErrorKind::denied || object.error().kind == ErrorKind::expired);
    if (object || object.error().kind == ErrorKind::not_found) {
      renew(asked, question->key);
    }
    {
      const MutexLock answered(mutex_);
      open_.erase(scope_of(question->key));
    }
    question->answer.keep(refused ? std::unexpected(object.error()) : Result<>());
  });
  return submitted ? open_[scope_of(key)] = question : nullptr;
}

}  // namespace feedline
