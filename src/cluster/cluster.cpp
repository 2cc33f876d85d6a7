#include "cluster/cluster.h"

#include <algorithm>

#include "base/overloaded.h"
#include "base/packing.h"
#include "base/random.h"
#include "cluster/data/peer_fetcher.h"

namespace feedline::cluster {
namespace {

/// How long the daemon's first command waits for the peers, in each step of its start.
constexpr Duration kStartTimeout = 500ms;

constexpr Duration kPutNamesInterval = 500ms;

struct StoredMemberId {
  MemberId id;
  std::int64_t time;
};

Result<StoredMemberId> load_or_create_member_id(const std::string& path) {
  if (const auto existing = unpack_whole<StoredMemberId>(read_file(path, kKiB).value_or(""))) {
    return *existing;
  }
  const StoredMemberId stored_id{.id = random_id(), .time = WallClock::now().time_since_epoch().count()};
  return replace_file(path, bytes_of(stored_id)).transform([&] { return stored_id; });
}

bool is_on_loopback(std::string_view url) {
  return url.contains("://127.") || url.contains("://localhost") || url.contains("://[::1]");
}

}  // namespace

Result<std::unique_ptr<Cluster>> Cluster::join(Cache& cache, const Options& options, Handlers handlers) {
  FL_TRY(make_private_folder(options.folder));
  const StoredMemberId stored_id = FL_TRY(load_or_create_member_id(cache.folder() + "/member"));
  Member self{.id = stored_id.id,
              .url = options.url,
              .capacity = cache.disk_cache().totals().capacity,
              .born = WallTime(Duration(stored_id.time)),
              .flight_url = options.flight_url,
              .zone = options.zone};
  return std::unique_ptr<Cluster>(new Cluster(cache, std::move(self), options, std::move(handlers)));
}

Cluster::Cluster(Cache& cache, Member self, const Options& options, Handlers handlers)
    : cache_(cache),
      handlers_(std::move(handlers)),
      cipher_(options.token, options.other_token),
      members_(std::move(self), {.cipher = cipher_,
                                 .buffers = cache.fetch_resources().download_buffers,
                                 .ca_file = options.ca_file,
                                 .repair_after = options.repair_after}),
      replicated_names_(options.folder + "/sources", cipher_, handlers_.apply_name, handlers_.scrub_name),
      gossip_({.members = members_,
               .directory = directory_,
               .names = replicated_names_,
               .has_fixed_list = !options.etcd,
               .own_health = std::bind_front(&Cluster::own_health, this),
               .own_subscriptions = std::bind_front(&OwnSubscriptions::current, &notices_.subscriptions()),
               .on_subscriptions = std::bind_front(&MemberNotices::apply_late, &notices_)}) {
  if (options.etcd) {
    coordinator_ = std::make_unique<EtcdCoordinator>(EtcdCoordinator::Options{
        .cipher = cipher_,
        .members = members_,
        .replicated_names = replicated_names_,
        .changes = notices_.changes(),
        .on_invalidation = std::bind_front(&MemberNotices::apply_invalidation, &notices_),
        .on_missed = std::bind_front(&MemberNotices::expire_all, &notices_),
        .address = *options.etcd,
        .folder = options.folder,
        .lease = options.lease,
        .retry_timeout = options.retry_timeout});
  }
  for (const std::string& url : options.peers) {
    members_.add({.url = url});
  }
  cache_.set_cluster(this);
  cache_.recordings().set_peers(&recordings_);
}

std::unique_ptr<ViewPeers> Cluster::peers_for(const SourceIdentity& identity, Source& source) {
  const PeerFetcher::Context context{members_, directory_, notices_.subscriptions(), cache_.disk_cache(),
                                     cache_.limits()};
  return shares(identity.origin) ? std::make_unique<PeerFetcher>(context, identity, source) : nullptr;
}

void Cluster::subscribe(const std::shared_ptr<View>& view, bool has_workspace) {
  if (view->peers() == nullptr) {
    return;
  }
  const std::weak_ptr<View> weak = view;
  notices_.subscriptions().add(
      {.topic = {.origin = view->origin(), .prefix = view->root(), .is_writable = has_workspace},
       .is_active = [weak] { return !weak.expired(); },
       .on_earlier_change =
           [weak](WallTime time) {
             if (const std::shared_ptr<View> live = weak.lock()) {
               live->catalog().expire_before(time);
             }
           }});
}

void Cluster::start() {
  if (coordinator_) {
    coordinator_->start(cancel_after(kStartTimeout));
    names_ticker_.emplace(kPutNamesInterval,
                          [this] { coordinator_->put_missing_names([this] { return stopping_.load(); }); });
    const MutexLock lock(mutex_);
    has_started_ = true;
    locks().release_if([&](const std::string&, const FileLock& file_lock)
                           FL_REQUIRES(mutex_) { return !mounts_.contains(file_lock.mount); });
  }
  gossip_.start(cancel_after(kStartTimeout));
  notices_.subscriptions().start(cancel_after(kStartTimeout));
  // The previous worker may have ended before it sent the notices of what was written under a lock.
  if (coordinator_ && locks().has_inherited()) {
    notices_.invalidate_writable();
  }
  notices_.changes().start();
  // The next step of a token's replacement may follow as soon as this worker serves.
  if (coordinator_ && cipher_.has_other_secret()) {
    locks().sync_all_to_etcd(IfHeld::wait);
  }
  repair_.emplace(members_, cache_.disk_cache());
  gossip_ticker_.emplace(HealthGossip::kInterval, [this] { gossip_.tick(); });
}

/// A local folder, or a server on the loopback address, may be a different one on each machine.
bool Cluster::shares(const std::string& origin) const {
  return !origin.starts_with("file://") && (!is_on_loopback(origin) || is_on_loopback(members_.self().url));
}

Result<> Cluster::handle_request(const PeerMessage& message, PeerResponseWriter& writer) {
  return std::visit(
      Overloaded{[&](const Ping& request) { return writer.send(gossip_.handle(request)); },
                 [&](const GetChunks& request) { return chunk_server_.handle(request, writer); },
                 [&](const PutReplica& request) { return chunk_server_.handle(request, writer); },
                 [&](const GetListing& request) { return listing_server_.handle(request, writer); },
                 [&](const CopyListing& request) { return listing_server_.handle(request, writer); },
                 [&](const PutListings& request) { return listing_server_.handle(request, writer); },
                 [&](const PreparePreload& request) { return preload_server_.handle(request, writer); },
                 [&](const PreloadPart& request) { return preload_server_.handle(request, writer); },
                 [&](const PreloadShare& request) { return preload_server_.handle(request, writer); },
                 [&](const EndPreload& request) { return preload_server_.handle(request, writer); },
                 [&](const RelayNotice& request) { return writer.send(notices_.router().handle(request)); },
                 [&](const DeliverNotice& request) { return writer.send(notices_.router().handle(request)); },
                 [&](const GetRecordings& request) {
                   return writer.send(
                       RecordingsMessage{.encoded = replay::encode(cache_.recordings().load(request.name))});
                 },
                 [&](const RecordingsMessage& recordings) {
                   if (recordings.encoded.empty()) {
                     return recordings_.accepts(recordings) ? writer.send(Ack()) : writer.send(Refusal());
                   }
                   cache_.recordings().add(recordings.name, replay::decode(recordings.encoded));
                   return writer.send(Ack());
                 },
                 [&](const ForgetRequest& request) {
                   return writer.send(Ack{handlers_.mounts.forget(request, writer.cancel())});
                 },
                 [&](const NameRecords& theirs) {
                   replicated_names_.merge(theirs.all);
                   return writer.send(NameRecords{replicated_names_.all()});
                 },
                 [&](const SendUnsent& request) {
                   return writer.send(notices_.unsent().handle(request, writer.cancel()));
                 },
                 [&](const TablePayload& call) {
                   auto bytes = handlers_.handle_table_request(call.bytes, writer.cancel());
                   return bytes ? writer.send(TablePayload{*std::move(bytes)}) : writer.send(Refusal());
                 },
                 [&](const auto&) { return writer.send(Refusal()); }},
      message);
}

std::vector<std::string> Cluster::forget_on_peers(const ForgetRequest& request,
                                                  std::atomic<std::uint64_t>& evicted, const Cancel& cancel) {
  return members_.for_each_peer([&](PeerClient& client) -> Result<> {
    const PeerMessage response = FL_TRY(client.call_unary(request, cancel));
    const auto* ack = std::get_if<Ack>(&response);
    evicted += ack != nullptr ? ack->bytes : 0;
    return {};
  });
}

std::vector<std::string> Cluster::sync_names_with_peers(const Cancel& cancel) {
  return members_.for_each_peer(
      [&](PeerClient& client) { return exchange_names(replicated_names_, client, cancel); });
}

std::vector<Cluster::MemberReport> Cluster::report_members() {
  std::vector<MemberReport> reports{{.member = members_.self(), .health = own_health(), .is_self = true}};
  for (const auto& [member, client] : members_.entries()) {
    const std::string problem = client->problem();
    reports.push_back(
        {.member = member,
         .health = directory_.health_of(member.id),
         .problem = member.id == 0 && problem.empty() ? "it has not said who it is yet" : problem});
  }
  std::ranges::sort(reports, {}, [](const auto& report) { return std::string_view(report.member.url); });
  return reports;
}

bool Cluster::register_mount(std::int64_t mount) {
  const MutexLock lock(mutex_);
  mounts_.insert(mount);
  return !has_started_;
}

MemberHealth Cluster::own_health() {
  const DiskCache::Totals totals = cache_.disk_cache().totals();
  const CacheCounters& counters = cache_.counters();
  return {.id = members_.self().id,
          .used_bytes = totals.used,
          .pinned_bytes = totals.pinned,
          .hit_bytes = counters.hit_bytes,
          .peer_bytes = counters.peer_bytes,
          .fetched_bytes = counters.fetched_bytes,
          .shared_bytes = counters.sent_to_peers_bytes};
}

}  // namespace feedline::cluster
