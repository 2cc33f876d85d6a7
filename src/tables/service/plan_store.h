// A machine's plans, and which of them each name stands for. docs/disk-formats.md has the files.
//
// A plan that has lost its name stays for a while, with no pin. So tickets and datasets of the old version go
// on working, and a load that was stopped finds its pieces again.
#pragma once

#include "base/mutex.h"
#include "tables/storage/table.h"

namespace feedline::table {

std::string encode_summary(const TableSummary& summary);
Result<TableSummary> decode_summary(std::string_view bytes);

/// An access and an encoded plan as another member gets them: with only the variables that may be shared.
TableAccess access_to_share(TableAccess access);
std::string encode_plan_to_share(TablePlan plan);

/// Thread-safe.
class PlanStore {
 public:
  enum class Purpose : std::uint8_t { reading, pinning };

  /// A file that can't be read is left alone, and told of in the log.
  PlanStore(TableContext& context, std::string folder);

  /// Keeps a plan that was made on this machine, with only the variables that its source and catalog need.
  Result<std::shared_ptr<Table>> put(TablePlan plan);

  /// Keeps an encoded plan from another member.
  Result<std::shared_ptr<Table>> put_received(std::string_view bytes);

  // Null if there is none.
  std::shared_ptr<Table> find_by_id(const std::string& id, Purpose purpose = Purpose::reading);
  std::shared_ptr<Table> find_by_version(const std::string& name, const std::string& version);

  /// Its plan needn't be here yet.
  Result<> set_current(const TableSummary& summary);

  /// All its versions go, each once nobody reads it.
  Result<> drop(const std::string& name);

  std::optional<TableSummary> current(const std::string& name);
  std::vector<TableSummary> all_current();

  /// Gives up what has no name and no user.
  void collect_garbage();

 private:
  struct StoredPlan {
    std::shared_ptr<Table> table;
    Instant last_used = SteadyClock::now();
    bool may_have_pins = true;
    bool is_dropped = false;
  };

  Result<> load_file(const std::string& path);
  static std::shared_ptr<Table> touch(StoredPlan& stored);
  [[nodiscard]] std::string path_of(const std::string& stem, std::string_view suffix) const;

  TableContext& context_;
  const std::string folder_;

  Mutex mutex_;  // Guards these two, and the files.
  std::map<std::string, StoredPlan> plans_;
  std::map<std::string, TableSummary> names_;
};

}  // namespace feedline::table
