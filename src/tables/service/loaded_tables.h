#pragma once

#include "tables/service/decode_jobs.h"
#include "tables/service/plan_store.h"
#include "tables/service/table_members.h"

namespace feedline::table {

/// A daemon's tables. It keeps the pieces that fall to this member decoded and pinned, also those of a member
/// that is lost. Thread-safe.
class LoadedTables : public TableProvider {
 public:
  struct Options {
    std::string folder;
    std::string flight_url;
    Duration retry_timeout;
    std::uint64_t memory = 0;
    cluster::Cluster* cluster = nullptr;
  };

  LoadedTables(Cache& cache, const Options& options);

  /// Until it succeeds, the name stands for what it did before.
  Result<LoadResult> load(const LoadRequest& request, LoadProgress& progress, const Cancel& cancel);

  /// Returns a line for each member that was not reached.
  Result<std::vector<std::string>> drop(const std::string& name, const Cancel& cancel);
  std::vector<TableSummary> list() { return plans_.all_current(); }

  // These come from other members. An empty definition drops the name.
  Result<> apply(const std::string& name, const std::string& definition);
  std::string handle_peer_request(std::string_view request, const Cancel& cancel);

  std::vector<std::string> names() override;
  Result<std::shared_ptr<Table>> find_by_name(const std::string& name, const std::string& version,
                                              const Cancel& cancel) override;
  Result<std::shared_ptr<Table>> find_by_id(const std::string& id, const Cancel& cancel) override;
  std::vector<RowLocation> locate(const Table& table, RowRange rows, const Cancel& cancel) override;

 private:
  /// What this member is to have of one plan.
  struct AssignedPieces {
    std::weak_ptr<Table> table;
    std::vector<std::size_t> pieces;
    WallTime pinned_until;
    Instant next_attempt;
    bool is_decoded = false;
  };

  Result<std::vector<std::string>> replicate_name(const std::string& name, const std::string& definition,
                                                  const Cancel& cancel);
  TableMessage handle_request(const TableMessage& request, const Cancel& cancel);
  Result<> probe(const ProbeFile& wanted, const Cancel& cancel);
  void maintain();
  void maintain_table(const TableSummary& summary, AssignedPieces& assigned);

  TableContext context_;
  PlanStore plans_;
  cluster::Cluster* const cluster_;
  const TableMembers members_;
  DecodeJobs jobs_;
  std::map<std::string, AssignedPieces> assignments_;  // The ticker's own. By plan.
  PeriodicTask ticker_;
};

}  // namespace feedline::table
