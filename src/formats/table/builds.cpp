#include "formats/table/builds.h"

#include <future>

namespace feedline::table {
namespace {

constexpr Duration kAdvanceWait = 100ms;
constexpr Duration kJobAbandonedAfter = 10s;

}  // namespace

struct Builds::Job {
  std::shared_ptr<Table> table;  // While it is held, its pieces keep their pins.
  Table::Tally tally;
  std::atomic<Instant> asked = SteadyClock::now();
  std::shared_future<Result<>> outcome;
  std::jthread thread;
};

std::vector<std::size_t> pieces_of(const Plan& plan, cluster::MemberId holder) {
  std::vector<std::size_t> pieces;
  for (std::size_t piece = 0; piece < plan.pieces.size(); ++piece) {
    if (plan.pieces[piece].holder == holder) {
      pieces.push_back(piece);
    }
  }
  return pieces;
}

Outcome Builds::advance(const std::string& name, std::shared_ptr<Table> table,
                        std::vector<std::size_t> pieces, WallTime pinned_until) {
  MutexLock lock(mutex_);
  std::shared_ptr<Job>& known = jobs_[name];
  if (!known) {
    known = std::make_shared<Job>(std::move(table));
    std::packaged_task<Result<>(std::stop_token)> work(
        [own = known.get(), pieces = std::move(pieces), pinned_until](const std::stop_token& stop) {
          return own->table->build(pieces, pinned_until, own->tally, [&] { return stop.stop_requested(); });
        });
    known->outcome = work.get_future();
    known->thread = std::jthread(std::move(work));
  }
  const std::shared_ptr<Job> job = known;
  const std::shared_future<Result<>> outcome = job->outcome;
  lock.unlock();
  job->asked = SteadyClock::now();
  const bool is_done = outcome.wait_for(kAdvanceWait) == std::future_status::ready;
  return {.rows = job->tally.rows,
          .bytes = job->tally.bytes,
          .is_done = is_done,
          .error = is_done && !outcome.get() ? std::optional(outcome.get().error()) : std::nullopt};
}

void Builds::end(const std::string& name) {
  MutexLock lock(mutex_);
  const auto ending = jobs_.extract(name);
  lock.unlock();
}

void Builds::tidy() {
  std::vector<std::shared_ptr<Job>> ending;
  const MutexLock lock(mutex_);
  std::erase_if(jobs_, [&](const auto& job) {
    const bool is_abandoned = SteadyClock::now() - job.second->asked.load() > kJobAbandonedAfter;
    if (is_abandoned) {
      ending.push_back(job.second);
    }
    return is_abandoned;
  });
}

}  // namespace feedline::table
