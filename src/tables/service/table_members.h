#pragma once

#include "cluster/cluster.h"
#include "tables/service/table_messages.h"
#include "tables/service/table_provider.h"

namespace feedline::table {

struct TableMember {
  cluster::MemberId id = 0;
  std::shared_ptr<cluster::PeerClient> client;  ///< Null for this member.
  std::string flight_url;
  bool is_reachable = true;  ///< Clients on other machines can connect to `flight_url`.
};

/// The cluster's members as the table code needs them: it sends them requests, and works out which one serves
/// each piece. Outside a cluster, this machine is the only member. Thread-safe.
class TableMembers {
 public:
  using LocalHandler = std::function<TableMessage(const TableMessage& request, const Cancel& cancel)>;

  /// `cluster` may be null. `local_handler` handles the requests that this member sends to itself.
  TableMembers(cluster::Cluster* cluster, std::string flight_url, LocalHandler local_handler)
      : cluster_(cluster), flight_url_(std::move(flight_url)), local_handler_(std::move(local_handler)) {}

  [[nodiscard]] cluster::MemberId self() const {
    return cluster_ != nullptr ? cluster_->members().self().id : 0;
  }

  /// The members that are up, with this one first.
  [[nodiscard]] std::vector<TableMember> up() const;

  /// If the response is a TableResponse with an error, that error is returned.
  Result<TableMessage> send(const TableMember& member, const TableMessage& request,
                            const Cancel& cancel) const;

  /// For each piece, the member that serves it: its holder, or a substitute while the holder is down. An
  /// entry is null if no member can substitute.
  static std::vector<const TableMember*> servers_of(const TablePlan& plan,
                                                    const std::vector<TableMember>& members);

  /// Says which members serve the rows. It pings those members first, and chooses again if one doesn't
  /// respond.
  [[nodiscard]] std::vector<RowLocation> locate(const TablePlan& plan, RowRange rows,
                                                const Cancel& cancel) const;

 private:
  cluster::Cluster* const cluster_;
  const std::string flight_url_;
  const LocalHandler local_handler_;
};

}  // namespace feedline::table
