#include "tables/service/table_members.h"

#include <ranges>
#include <set>

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline::table {
namespace {

/// A lost holder's rows are spread over substitutes in this many ranges. Each range costs a client one call.
constexpr std::size_t kRangesPerLostHolder = 16;

/// If the rows lie on more members than this, none is pinged. Dead members are then noticed when their leases
/// expire, or by the next request for fewer rows.
constexpr std::size_t kMaxPingedMembers = 32;

}  // namespace

std::vector<TableMember> TableMembers::up() const {
  if (cluster_ == nullptr) {
    return {{.flight_url = flight_url_}};
  }
  const auto snapshot = cluster_->members().snapshot();
  std::vector<TableMember> members;
  for (const auto& [member, peer] : std::views::zip(snapshot->members(), snapshot->peers())) {
    if (!peer.is_up) {
      continue;
    }
    members.push_back({.id = member.id,
                       .client = peer.client,
                       .flight_url = member.flight_url,
                       .is_reachable = !member.flight_url.empty() && cluster_->shares(member.flight_url)});
  }
  return members;
}

Result<TableMessage> TableMembers::send(const TableMember& member, const TableMessage& request,
                                        const Cancel& cancel) const {
  TableMessage response;
  if (member.client) {
    const cluster::PeerMessage message =
        FL_TRY(member.client->call_unary(cluster::TablePayload{encode_table_message(request)}, cancel));
    const auto* reply = std::get_if<cluster::TablePayload>(&message);
    response = FL_TRY(reply != nullptr ? decode_table_message(reply->bytes)
                                       : fail(ErrorKind::failed, "it serves no tables"));
  } else {
    response = local_handler_(request, cancel);
  }
  if (const auto* status = std::get_if<TableResponse>(&response); status != nullptr && status->error) {
    return std::unexpected(member.client ? with_context("on " + member.client->url())(*status->error)
                                         : *status->error);
  }
  return response;
}

std::vector<const TableMember*> TableMembers::servers_of(const TablePlan& plan,
                                                         const std::vector<TableMember>& members) {
  const auto holders = plan.pieces | std::views::transform(&Piece::holder) | std::ranges::to<std::set>();
  std::map<cluster::MemberId, const TableMember*> available{{0, &members.front()}};
  std::vector<cluster::Member> substitutes;
  for (const TableMember& member : members) {
    if (member.is_reachable && (plan.is_portable || holders.contains(member.id))) {
      substitutes.push_back({.id = member.id});
    }
    if (member.is_reachable || !member.client) {
      available[member.id] = &member;
    }
  }
  std::vector<const TableMember*> servers;
  const auto same_holder = [](const Piece& left, const Piece& right) { return left.holder == right.holder; };
  for (const auto& share : plan.pieces | std::views::chunk_by(same_holder)) {
    const auto holder = available.find(share.front().holder);
    for (std::size_t index = 0; index < share.size(); ++index) {
      if (holder != available.end() || substitutes.empty()) {
        servers.push_back(holder != available.end() ? holder->second : nullptr);
        continue;
      }
      const cluster::PlacementKey key =
          hash64(pack(share.front().holder, index * kRangesPerLostHolder / share.size()), hash64(plan.id));
      servers.push_back(available.at(substitutes[cluster::rank_members(substitutes, key, 1).front()].id));
    }
  }
  return servers;
}

std::vector<RowLocation> TableMembers::locate(const TablePlan& plan, RowRange rows,
                                              const Cancel& cancel) const {
  for (std::set<cluster::MemberId> pinged;;) {
    const std::vector<TableMember> all = up();
    const std::vector<const TableMember*> servers = servers_of(plan, all);
    std::vector<const TableMember*> to_ping;
    const auto url_of = [&](std::size_t piece) {
      const TableMember* server = servers[piece];
      if (server != nullptr && server->client && pinged.insert(server->id).second) {
        to_ping.push_back(server);
      }
      return server != nullptr ? server->flight_url : flight_url_;
    };
    std::vector<RowLocation> locations = locate_rows(plan, rows, url_of, flight_url_);
    std::atomic<bool> all_respond = true;
    const std::size_t pings = to_ping.size() <= kMaxPingedMembers ? to_ping.size() : 0;
    std::ignore = parallel_for(pings, kMaxPingedMembers, [&](std::size_t index) {
      if (!to_ping[index]->client->ping(cancel)) {
        all_respond = false;
      }
      return Result<>();
    });
    if (all_respond) {
      return locations;
    }
  }
}

}  // namespace feedline::table
