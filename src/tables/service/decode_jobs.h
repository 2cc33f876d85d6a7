#pragma once

#include "base/mutex.h"
#include "tables/service/table_messages.h"
#include "tables/storage/table.h"

namespace feedline::table {

/// The indexes of the pieces that the plan assigns to `holder`.
std::vector<std::size_t> pieces_of(const TablePlan& plan, cluster::MemberId holder);

/// Decodes pieces in background jobs. A job runs only as long as someone polls it, so a member that dies in
/// the middle of a load leaves no work behind. Thread-safe.
class DecodeJobs {
 public:
  /// Starts the job unless one of that name exists, waits briefly for it to finish, and returns its progress.
  TableResponse start_or_poll(const std::string& name, std::shared_ptr<Table> table,
                              std::vector<std::size_t> pieces, WallTime pinned_until);

  void end(const std::string& name);

  /// Ends the jobs that have not been polled recently.
  void end_abandoned();

 private:
  struct Job;

  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Job>> jobs_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::table
