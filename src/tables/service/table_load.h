#pragma once

#include "tables/service/plan_store.h"
#include "tables/service/table_members.h"

namespace feedline::table {

/// One `feedline table load`, up to where the name can be given to it. Every row is then decoded on its
/// holder. Its end releases what has got no name.
class TableLoad {
 public:
  TableLoad(TableContext& context, PlanStore& plans, const TableMembers& members, LoadProgress& progress);
  TableLoad(TableLoad&&) = delete;
  ~TableLoad() { end_jobs(); }

  /// If a holder goes away meanwhile, the others take its rows.
  Result<LoadResult> run(const LoadRequest& request, const Cancel& cancel);

 private:
  /// Returns a line for each member that can hold nothing.
  std::vector<std::string> choose_holders(const TablePlan& plan, const Cancel& cancel);

  /// Returns the bytes that the pieces take.
  Result<std::uint64_t> decode_on_holders(WallTime pinned_until, const Cancel& cancel);
  void end_jobs();

  TableContext& context_;
  PlanStore& plans_;
  const TableMembers& members_;
  LoadProgress& progress_;
  std::string job_;
  std::vector<TableMembers::TableMember> holders_;
  std::shared_ptr<Table> table_;
};

}  // namespace feedline::table
