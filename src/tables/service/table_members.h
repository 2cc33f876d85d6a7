#pragma once

#include "cluster/cluster.h"
#include "tables/service/table_messages.h"
#include "tables/service/table_provider.h"

namespace feedline::table {

/// The members of a cluster, as far as tables go. Outside a cluster it is this machine alone. Thread-safe.
class TableMembers {
 public:
  struct TableMember {
    cluster::MemberId id = 0;
    std::shared_ptr<cluster::PeerClient> client;  ///< Null for this member.
    std::string flight_url;
    bool is_reachable = true;  ///< Other machines' clients can use that URL.
  };

  using LocalHandler = std::function<TableMessage(const TableMessage& request, const Cancel& cancel)>;

  /// `cluster` may be null. `answer` takes the calls to this member.
  TableMembers(cluster::Cluster* cluster, std::string flight_url, LocalHandler local_handler)
      : cluster_(cluster), flight_url_(std::move(flight_url)), local_handler_(std::move(local_handler)) {}

  [[nodiscard]] cluster::MemberId self() const {
    return cluster_ != nullptr ? cluster_->members().self().id : 0;
  }

  /// Those that are up, with this one first.
  [[nodiscard]] std::vector<TableMember> up() const;

  /// An Outcome with an error becomes that error.
  Result<TableMessage> send(const TableMember& member, const TableMessage& request,
                            const Cancel& cancel) const;

  /// Who serves each piece now: its holder, or while that is down, a substitute. Null if nobody else can.
  static std::vector<const TableMember*> servers_of(const TablePlan& plan,
                                                    const std::vector<TableMember>& members);

  /// It makes sure that those whom it names still answer.
  [[nodiscard]] std::vector<RowLocation> locate(const TablePlan& plan, RowRange rows,
                                                const Cancel& cancel) const;

 private:
  cluster::Cluster* const cluster_;
  const std::string flight_url_;
  const LocalHandler local_handler_;
};

}  // namespace feedline::table
