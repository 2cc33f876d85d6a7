// This machine's table plans, and the plan that each name refers to. docs/disk-formats.md describes the
// files.
//
// A plan that no name refers to stays for a while, with its pieces unpinned. So tickets and datasets of the
// old version continue to work, and an interrupted load finds its pieces again.
#pragma once

#include "base/mutex.h"
#include "tables/storage/table.h"

namespace feedline::table {

std::string encode_summary(const TableSummary& summary);
Result<TableSummary> decode_summary(std::string_view bytes);

/// These two strip the environment down to the variables that may be sent to another member.
TableAccess access_to_share(TableAccess access);
std::string encode_plan_to_share(TablePlan plan);

/// Thread-safe.
class PlanStore {
 public:
  enum class Purpose : std::uint8_t { reading, pinning };

  /// Loads the plans and names in `folder`. An unreadable file is logged and left in place.
  PlanStore(TableContext& context, std::string folder);

  /// Stores a plan that was made on this machine, with only the variables that its source and REST catalog
  /// need. It fails as `too_large` if the plan takes more than `max_bytes`.
  Result<std::shared_ptr<Table>> put(TablePlan plan, std::uint64_t max_bytes);

  /// Stores an encoded plan from another member.
  Result<std::shared_ptr<Table>> put_received(std::string_view bytes);

  // These two return null if there is no such plan.
  std::shared_ptr<Table> find_by_id(const std::string& id, Purpose purpose = Purpose::reading);
  std::shared_ptr<Table> find_by_version(const std::string& name, const std::string& version);

  /// Points the name at the summary's plan, which need not be stored here yet.
  Result<> set_current(const TableSummary& summary);

  /// Removes the name. Each of its versions is deleted once nobody reads it.
  Result<> drop(const std::string& name);

  std::optional<TableSummary> current(const std::string& name);
  std::vector<TableSummary> all_current();

  /// Unpins the plans that have neither a name nor a reader, and deletes those that are dropped, too old or
  /// too many.
  void collect_garbage();

 private:
  struct StoredPlan {
    std::shared_ptr<Table> table;
    Instant last_used = SteadyClock::now();
    bool may_have_pins = true;
    bool is_dropped = false;
  };

  Result<> load_file(const std::string& path) FL_REQUIRES(mutex_);
  [[nodiscard]] std::string path_of(const std::string& stem, std::string_view suffix) const;

  TableContext& context_;
  const std::string folder_;

  Mutex mutex_;                                                    // Also held while the files are changed.
  std::map<std::string, StoredPlan> plans_ FL_GUARDED_BY(mutex_);  // By plan ID.
  std::map<std::string, TableSummary> names_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline::table
