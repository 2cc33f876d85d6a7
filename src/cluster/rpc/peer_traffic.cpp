#include "cluster/rpc/peer_traffic.h"

namespace feedline::cluster {
namespace {

template <class Type, class... Types>
constexpr bool kIsOneOf = (std::is_same_v<Type, Types> || ...);

}  // namespace

PeerTraffic::Purpose PeerTraffic::purpose_of(const PeerMessage& request) {
  return std::visit(
      []<class Type>(const Type& content) {
        if constexpr (kIsOneOf<Type, Ping>) {
          return Purpose::health;
        } else if constexpr (kIsOneOf<Type, GetChunks, PutReplica>) {
          return Purpose::data;
        } else if constexpr (kIsOneOf<Type, GetListing, CopyListing, PutListings>) {
          return Purpose::listings;
        } else if constexpr (kIsOneOf<Type, RelayNotice, DeliverNotice>) {
          return content.notice.subscriptions.empty() ? Purpose::notices : Purpose::subscriptions;
        } else if constexpr (kIsOneOf<Type, SendUnsent>) {
          return Purpose::recalls;
        } else if constexpr (kIsOneOf<Type, PreparePreload, PreloadPart, PreloadShare, EndPreload>) {
          return Purpose::preloads;
        } else {
          return Purpose::other;
        }
      },
      request);
}

}  // namespace feedline::cluster
