#include "cluster/unsent/unsent_exchange.h"

#include <algorithm>
#include <ranges>

namespace feedline::cluster {
namespace {

/// A new subscriber gets the others' intents with their next renewal. Until then it asks all that have any.
constexpr Duration kLearningTime = 2 * kIntentRenewal;

/// A longer wait is cut into several requests, since a response that stalls counts as a hung member.
constexpr Duration kLongestResponse = 20s;

constexpr Duration kRetryInterval = 250ms;
constexpr std::size_t kMaxConcurrentRecalls = 64;

}  // namespace

class UnsentExchange::Peers final : public WorkspacePeers {
 public:
  Peers(UnsentExchange& exchange, std::string origin, std::string root, bool write_back)
      : exchange_(exchange), origin_(std::move(origin)), root_(std::move(root)), write_back_(write_back) {}
  Peers(Peers&&) = delete;

  ~Peers() override {
    for (const auto& [prefix, changes] : unsent_) {
      exchange_.own_.remove(folder_of(prefix), changes);
    }
  }

  void attach(UnsentHolder& holder) override {
    const MutexLock lock(exchange_.mutex_);
    attached_ = exchange_.holders_.emplace(exchange_.holders_.end(), origin_, root_, &holder);
  }

  void detach() override {
    MutexLock lock(exchange_.mutex_);
    attached_->is_detaching = true;
    exchange_.call_ended_.wait(lock, [&] { return attached_->calls == 0; });
    exchange_.holders_.erase(attached_);
  }

  WallTime next_time() override { return exchange_.next_time(); }

  void add_unsent(std::string_view prefix, std::string_view name) override {
    const MutexLock lock(mutex_);
    ++unsent_[std::string(prefix)];
    exchange_.own_.add(folder_of(prefix), name.empty() ? 0 : hash_of_name(name));
  }

  void remove_unsent(std::string_view prefix) override {
    const MutexLock lock(mutex_);
    if (const auto folder = unsent_.find(prefix); --folder->second == 0) {
      unsent_.erase(folder);
    }
    exchange_.own_.remove(folder_of(prefix));
  }

  bool is_written_by_others(std::string_view prefix) override {
    const auto holders =
        exchange_.theirs_.find([&](const UnsentFolder& intent) { return covers(intent, origin_, prefix); });
    return std::ranges::any_of(holders, [](const PeerIntents::Holder& holder) { return !holder.lapsed_at; });
  }

  void publish(const Cancel& cancel) override { exchange_.own_.publish(cancel); }

  void withdraw(const Cancel& cancel) override { exchange_.own_.renew(cancel); }

  Result<bool> recall(const Recall& recall, const Cancel& cancel) override {
    return exchange_.recall(origin_, recall, cancel);
  }

  Result<> wait_for_earlier(const EarlierChanges& changes, bool ignores_lost_members,
                            const Cancel& cancel) override {
    return exchange_.wait_for_earlier(origin_, changes, ignores_lost_members, cancel);
  }

 private:
  [[nodiscard]] UnsentFolder folder_of(std::string_view prefix) const {
    return {.origin = origin_, .prefix = std::string(prefix), .is_write_back = write_back_};
  }

  UnsentExchange& exchange_;
  const std::string origin_;
  const std::string root_;
  const bool write_back_;
  Holders::iterator attached_;
  Mutex mutex_;
  std::map<std::string, std::uint64_t, std::less<>> unsent_ FL_GUARDED_BY(mutex_);  // By prefix.
};

UnsentExchange::UnsentExchange(MemberList& members, MemberDirectory& directory, NoticeRouter& router,
                               ListingCache& listings)
    : members_(members),
      directory_(directory),
      router_(router),
      listings_(listings),
      own_(std::bind_front(&UnsentExchange::broadcast, this)) {
  // All members renew at the same instants, so that a relay needs few rounds for them.
  renewer_.emplace(kCancelPoll, [this] {
    sleep_until(SteadyClock::now() + kIntentRenewal - (WallClock::now().time_since_epoch() % kIntentRenewal));
    if (has_resumed_) {
      own_.renew(never_cancel);
    }
  });
}

std::unique_ptr<WorkspacePeers> UnsentExchange::peers_for(const std::string& origin, const std::string& root,
                                                          bool write_back) {
  return std::make_unique<Peers>(*this, origin, root, write_back);
}

bool UnsentExchange::has_intents_in(const Topic& topic) {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(broadcast_, [&](const UnsentFolder& intent) { return concerns(intent, topic); });
}

void UnsentExchange::expect_intents_of(const std::vector<MemberId>& holders) {
  const MutexLock lock(mutex_);
  for (const MemberId holder : holders) {
    expected_until_[holder] = SteadyClock::now() + kLearningTime;
  }
  expected_until_.erase(members_.self().id);
}

void UnsentExchange::handle(const WriteIntents& intents) {
  if (intents.holder != members_.self().id) {
    observe(intents.time);
    theirs_.set(intents);
  }
}

SendOutcome UnsentExchange::handle(const SendUnsent& request, const Cancel& cancel) {
  const Cancel timed_out = cancel_after(kLongestResponse);
  const Cancel stop = [&] { return timed_out() || cancel(); };
  std::ignore = has_resumed_ || sleep_for(kLongestResponse, [&] { return has_resumed_ || stop(); });
  const Result<> sent = has_resumed_ ? call_holders(request, stop) : cancelled();
  SendOutcome outcome{.is_pending = failed_as(sent, ErrorKind::cancelled), .time = next_time()};
  if (!sent && !outcome.is_pending) {
    outcome.problem = sent.error().message;
    outcome.is_outage = is_outage(sent.error());
  }
  if (request.recall) {
    outcome.folders = own_.changed_lately(request.origin, *request.recall);
  }
  return outcome;
}

Result<> UnsentExchange::call_holders(const SendUnsent& request, const Cancel& cancel) {
  Result<> outcome;
  const MutexLock lock(mutex_);
  for (AttachedHolder& attached : holders_) {
    if (attached.origin != request.origin || !outcome) {
      continue;
    }
    ++attached.calls;
    {
      const MutexUnlock unlock(mutex_);
      const Cancel stop = [&] { return attached.is_detaching || cancel(); };
      if (request.recall) {
        outcome = attached.holder->send_recalled(*request.recall, stop);
      } else if (request.earlier) {
        outcome = attached.holder->send_earlier(*request.earlier, stop);
      }
    }
    --attached.calls;
    call_ended_.notify_all();
  }
  return outcome;
}

WallTime UnsentExchange::next_time() {
  const MutexLock lock(mutex_);
  return last_time_ = std::max(last_time_ + Duration(1), WallClock::now());
}

void UnsentExchange::observe(WallTime time) {
  const MutexLock lock(mutex_);
  last_time_ = std::max(last_time_, time);
}

/// The topics of the last intents get these too, which withdraws the last ones. The first broadcast goes to
/// the topics of all workspaces, since an earlier worker may have had intents there.
void UnsentExchange::broadcast(const std::vector<UnsentFolder>& intents, const Cancel& cancel) {
  const WriteIntents message{.holder = members_.self().id, .time = next_time(), .folders = intents};
  MutexLock lock(mutex_);
  std::vector<UnsentFolder> folders = std::exchange(broadcast_, intents);
  folders.append_range(intents);
  if (!std::exchange(has_broadcast_, true)) {
    for (const AttachedHolder& attached : holders_) {
      folders.push_back({.origin = attached.origin, .prefix = attached.root, .is_tree = true});
    }
  }
  lock.unlock();
  std::set<Topic> concerned;
  for (const UnsentFolder& folder : folders) {
    for (Topic& topic : directory_.topics_of(folder.origin)) {
      if (concerns(folder, topic)) {
        concerned.insert(std::move(topic));
      }
    }
  }
  const auto topics = std::ranges::to<std::vector>(concerned);
  std::ignore = parallel_for(topics.size(), NoticeRouter::kBranches, [&](std::size_t index) {
    router_.publish({.topic = topics[index], .intents = {message}}, cancel);
    return Result<>();
  });
}

std::vector<PeerIntents::Holder> UnsentExchange::holders_of(
    const std::function<bool(const UnsentFolder&)>& matches) {
  std::vector<PeerIntents::Holder> holders = theirs_.find(matches);
  const MutexLock lock(mutex_);
  std::erase_if(expected_until_, [](const auto& expected) { return expected.second < SteadyClock::now(); });
  for (const auto& [id, until] : expected_until_) {
    if (!std::ranges::contains(holders, id, &PeerIntents::Holder::id)) {
      // If it can't be reached, there is no sign that it has anything.
      holders.push_back({.id = id, .lapsed_at = WallTime()});
    }
  }
  return holders;
}

Result<SendOutcome> UnsentExchange::ask(MemberId holder, const SendUnsent& request, const Cancel& cancel) {
  for (;;) {
    const std::shared_ptr<PeerClient> client = members_.client_for(holder);
    if (!client) {
      return fail(ErrorKind::unavailable, "it is down");
    }
    PeerMessage response = FL_TRY(client->call_unary(request, cancel));
    SendOutcome* outcome = std::get_if<SendOutcome>(&response);
    if (outcome == nullptr) {
      return fail(ErrorKind::unavailable, "it has refused the request");
    }
    observe(outcome->time);
    if (!outcome->is_pending) {
      outcome->problem.insert(0, outcome->problem.empty() ? "" : "the member " + client->url() + " ");
      return std::move(*outcome);
    }
  }
}

Result<bool> UnsentExchange::recall(const std::string& origin, const Recall& recall, const Cancel& cancel) {
  const std::vector<PeerIntents::Holder> holders =
      holders_of([&](const UnsentFolder& intent) { return is_recalled(intent, origin, recall); });
  if (holders.empty()) {
    return false;
  }
  FL_TRY(parallel_for(holders.size(), kMaxConcurrentRecalls, [&](std::size_t index) -> Result<> {
    const Result<SendOutcome> outcome = ask(holders[index].id, {.origin = origin, .recall = recall}, cancel);
    if (outcome) {
      std::ranges::for_each(outcome->folders, [&](const auto& folder) { expire_listing(origin, folder); });
    }
    if (recall.scope == Recall::Scope::tree && outcome && !outcome->problem.empty()) {
      return fail(ErrorKind::failed, "{}", outcome->problem);
    }
    return cancel() ? cancelled() : Result<>();
  }));
  return true;
}

void UnsentExchange::expire_listing(const std::string& origin, const SendOutcome::ChangedFolder& folder) {
  const std::string key = origin + '/' + folder.prefix;
  const MutexLock lock(mutex_);
  const Instant now = SteadyClock::now();
  if (const Instant* expired = expired_at_.find(key); expired == nullptr || *expired <= now - folder.age) {
    listings_.record_write(origin, folder.prefix, this);
    expired_at_.put(key, now);
  }
}

Result<> UnsentExchange::wait_for_earlier(const std::string& origin, const EarlierChanges& changes,
                                          bool ignores_lost_members, const Cancel& cancel) {
  const auto matches = [&](const UnsentFolder& intent) {
    return intent.is_write_back && intent.origin == origin &&
           (intent.prefix.starts_with(changes.prefix) || covers(intent, origin, changes.prefix));
  };
  for (;;) {
    const std::vector<PeerIntents::Holder> holders = holders_of(matches);
    std::atomic<bool> must_retry = false;
    FL_TRY(parallel_for(holders.size(), kMaxConcurrentRecalls, [&](std::size_t index) -> Result<> {
      const auto& [id, lapsed_at] = holders[index];
      const Result<SendOutcome> outcome = ask(id, {.origin = origin, .earlier = changes}, cancel);
      if (outcome) {
        return outcome->problem.empty()
                   ? Result<>()
                   : fail(outcome->is_outage ? ErrorKind::unavailable : ErrorKind::failed, "{}",
                          outcome->problem);
      }
      FL_TRY(cancel() ? cancelled() : Result<>());
      // What was made after the member was lost can't have counted on it.
      if (ignores_lost_members || (lapsed_at && *lapsed_at < changes.before)) {
        return {};
      }
      must_retry = true;
      return lapsed_at ? fail(ErrorKind::failed,
                              "a member that had unsent files in {} is lost. `feedline unsent retry` sends "
                              "this without them",
                              printable(changes.prefix))
                       : Result<>();
    }));
    if (!must_retry) {
      return {};
    }
    FL_TRY(sleep_for(kRetryInterval, cancel) ? Result<>() : cancelled());
  }
}

}  // namespace feedline::cluster
