#pragma once

#include "formats/table/builds.h"
#include "formats/table/crew.h"
#include "formats/table/shelf.h"

namespace feedline::table {

/// A daemon's tables. It keeps the pieces that fall to this member decoded and pinned, also those of a member
/// that is lost. Thread-safe.
class Tables : public Directory {
 public:
  struct Options {
    std::string folder;
    std::string flight_url;
    Duration patience;
    std::uint64_t memory = 0;
    cluster::Cluster* cluster = nullptr;
  };

  Tables(Cache& cache, const Options& options);

  /// Until it succeeds, the name stands for what it did before.
  Result<Loaded> load(const Request& request, LoadProgress& progress, const Cancel& cancel);

  /// Returns a line for each member that was not reached.
  Result<std::vector<std::string>> drop(const std::string& name, const Cancel& cancel);
  std::vector<Summary> list() { return shelf_.all_current(); }

  // These come from other members. An empty definition drops the name.
  Result<> apply(const std::string& name, const std::string& definition);
  std::string answer_peer(std::string_view call, const Cancel& cancel);

  std::vector<std::string> names() override;
  Result<std::shared_ptr<Table>> named(const std::string& name, const std::string& version,
                                       const Cancel& cancel) override;
  Result<std::shared_ptr<Table>> with_id(const std::string& id, const Cancel& cancel) override;
  std::vector<Stretch> locate(const Table& table, Rows rows, const Cancel& cancel) override;

 private:
  /// What this member is to have of one plan.
  struct Duty {
    std::weak_ptr<Table> table;
    std::vector<std::size_t> pieces;
    WallTime pinned_until;
    Instant due;
    bool is_met = false;
  };

  Result<std::vector<std::string>> publish(const std::string& name, const std::string& definition,
                                           const Cancel& cancel);
  Call answer(const Call& call, const Cancel& cancel);
  Result<> probe(const Probe& wanted, const Cancel& cancel);
  void tend();
  void meet(const Summary& summary, Duty& duty);

  Workshop workshop_;
  Shelf shelf_;
  cluster::Cluster* const cluster_;
  const Crew crew_;
  Builds builds_;
  std::map<std::string, Duty> duties_;  // The ticker's own. By plan.
  Ticker ticker_;
};

}  // namespace feedline::table
