#pragma once

#include "base/mutex.h"
#include "tables/service/table_messages.h"
#include "tables/storage/table.h"

namespace feedline::table {

/// The pieces of a plan that were given to a holder.
std::vector<std::size_t> pieces_of(const TablePlan& plan, cluster::MemberId holder);

/// Decodes pieces in the background, for as long as someone asks how far that is. So whoever dies leaves no
/// work behind. Thread-safe.
class DecodeJobs {
 public:
  /// Begins the job, unless one of that name is known, and waits a moment for its end.
  TableResponse start_or_poll(const std::string& name, std::shared_ptr<Table> table,
                              std::vector<std::size_t> pieces, WallTime pinned_until);

  void end(const std::string& name);

  /// Ends the jobs that nobody has asked about.
  void end_abandoned();

 private:
  struct Job;

  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Job>> jobs_;  // Guarded by mutex_.
};

}  // namespace feedline::table
