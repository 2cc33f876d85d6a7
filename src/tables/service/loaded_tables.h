// This folder loads tables and manages them across a cluster. It plans a table, divides the rows among the
// members, stores plans and names, and has the remaining members take over the rows of one that is lost.
#pragma once

#include "tables/service/decode_jobs.h"
#include "tables/service/plan_store.h"
#include "tables/service/table_members.h"

namespace feedline::table {

/// A daemon's tables. In the background, it decodes and pins the pieces that this member serves, including
/// those that it takes over from a lost member. Thread-safe.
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

  /// Until the load succeeds, the name refers to the previous version.
  Result<LoadResult> load(const LoadRequest& request, LoadProgress& progress, const Cancel& cancel);

  /// Returns a message for each member that was not reached.
  Result<std::vector<std::string>> drop(const std::string& name, const Cancel& cancel);
  std::vector<TableSummary> list() { return plans_.all_current(); }

  /// Fails unless every piece is cached or can be decoded. The table first gets the caller's credentials, and
  /// keeps its version.
  Result<> check(const std::string& name, const Caller& caller, const Cancel& cancel);

  // These two are called on behalf of other members. An empty definition drops the name.
  Result<> apply(const std::string& name, const std::string& definition);
  std::string handle_peer_request(std::string_view request, const Cancel& cancel);

  std::vector<std::string> names() override;
  Result<std::shared_ptr<Table>> find_by_name(const std::string& name, const std::string& version,
                                              const Cancel& cancel) override;
  Result<std::shared_ptr<Table>> find_by_id(const std::string& id, const Cancel& cancel) override;
  std::vector<RowLocation> locate(const Table& table, RowRange rows, const Cancel& cancel) override {
    return members_.locate(table.plan(), rows, cancel);
  }

 private:
  /// The pieces of one plan that this member has to decode and pin.
  struct AssignedPieces {
    std::weak_ptr<Table> table;
    std::vector<std::size_t> pieces;
    WallTime pinned_until;
    Instant next_attempt;
  };

  Result<std::vector<std::string>> replicate_name(const std::string& name, const std::string& definition,
                                                  const Cancel& cancel);
  TableMessage handle_request(const TableMessage& request, const Cancel& cancel);
  Result<> probe(const ProbeFile& wanted, const Cancel& cancel);
  Result<> check_pieces(const CheckPieces& wanted, const Cancel& cancel);
  std::vector<std::size_t> pieces_to_serve(const TablePlan& plan) const;
  void maintain();
  void maintain_table(const TableSummary& summary, AssignedPieces& assigned);

  TableContext context_;
  PlanStore plans_;
  cluster::Cluster* const cluster_;
  const TableMembers members_;
  DecodeJobs jobs_;
  std::map<std::string, AssignedPieces> assignments_;  // By plan ID. Only `maintain` uses it.
  PeriodicTask maintenance_;
};

}  // namespace feedline::table
