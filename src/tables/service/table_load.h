#pragma once

#include "tables/service/plan_store.h"
#include "tables/service/table_members.h"

namespace feedline::table {

/// One `feedline table load`: it plans the table, chooses the holders, and has each decode its rows. The
/// caller then assigns the name. The destructor ends the decode jobs, which releases a plan that got no name.
class TableLoad {
 public:
  TableLoad(TableContext& context, PlanStore& plans, const TableMembers& members, LoadProgress& progress)
      : context_(context), plans_(plans), members_(members), progress_(progress) {}
  TableLoad(TableLoad&&) = delete;
  ~TableLoad() { end_jobs(); }

  /// If a holder is lost meanwhile, its rows are divided among the others.
  Result<LoadResult> run(const LoadRequest& request, const Cancel& cancel);

 private:
  /// Returns a message for each member that can't be a holder.
  std::vector<std::string> choose_holders(const TablePlan& plan, const Cancel& cancel);

  /// Returns the total size of the pieces.
  Result<std::uint64_t> decode_on_holders(WallTime pinned_until, const Cancel& cancel);
  void end_jobs();

  TableContext& context_;
  PlanStore& plans_;
  const TableMembers& members_;
  LoadProgress& progress_;
  std::string job_;
  std::vector<TableMember> holders_;
  std::shared_ptr<Table> table_;
};

}  // namespace feedline::table
