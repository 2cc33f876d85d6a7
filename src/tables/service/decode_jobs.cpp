#include "tables/service/decode_jobs.h"

#include <future>

namespace feedline::table {
namespace {

constexpr Duration kJobPollWait = 100ms;
constexpr Duration kJobAbandonedAfter = 10s;

}  // namespace

struct DecodeJobs::Job {
  std::shared_ptr<Table> table;  // While the job holds the table, PlanStore doesn't unpin its pieces.
  Table::DecodeProgress progress;
  std::atomic<Instant> last_polled = SteadyClock::now();
  std::shared_future<Result<>> result;
  std::jthread thread;
};

std::vector<std::size_t> pieces_of(const TablePlan& plan, cluster::MemberId holder) {
  std::vector<std::size_t> pieces;
  for (std::size_t piece = 0; piece < plan.pieces.size(); ++piece) {
    if (plan.pieces[piece].holder == holder) {
      pieces.push_back(piece);
    }
  }
  return pieces;
}

TableResponse DecodeJobs::start_or_poll(const std::string& name, std::shared_ptr<Table> table,
                                        std::vector<std::size_t> pieces, WallTime pinned_until) {
  MutexLock lock(mutex_);
  std::shared_ptr<Job>& entry = jobs_[name];
  if (!entry) {
    entry = std::make_shared<Job>(std::move(table));
    std::packaged_task<Result<>(std::stop_token)> work(
        [started = entry.get(), pieces = std::move(pieces), pinned_until](const std::stop_token& stop) {
          return started->table->decode_and_pin(pieces, pinned_until, started->progress,
                                                [&] { return stop.stop_requested(); });
        });
    entry->result = work.get_future();
    entry->thread = std::jthread(std::move(work));
  }
  const std::shared_ptr<Job> job = entry;
  const std::shared_future<Result<>> result = job->result;
  lock.unlock();
  job->last_polled = SteadyClock::now();
  const bool is_done = result.wait_for(kJobPollWait) == std::future_status::ready;
  return {.rows = job->progress.rows,
          .bytes = job->progress.bytes,
          .is_done = is_done,
          .error = is_done && !result.get() ? std::optional(result.get().error()) : std::nullopt};
}

void DecodeJobs::end(const std::string& name) {
  MutexLock lock(mutex_);
  const auto ending = jobs_.extract(name);
  lock.unlock();  // The job's thread is joined without the lock.
}

void DecodeJobs::end_abandoned() {
  // Declared before the lock, so that the threads are joined after the unlock.
  std::vector<std::shared_ptr<Job>> ending;
  const MutexLock lock(mutex_);
  std::erase_if(jobs_, [&](const auto& job) {
    const bool is_abandoned = SteadyClock::now() - job.second->last_polled.load() > kJobAbandonedAfter;
    if (is_abandoned) {
      ending.push_back(job.second);
    }
    return is_abandoned;
  });
}

}  // namespace feedline::table
