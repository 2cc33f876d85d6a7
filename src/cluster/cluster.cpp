#include "cluster/cluster.h"

#include <algorithm>

#include "base/overloaded.h"
#include "base/packing.h"
#include "base/random.h"
#include "cluster/data/peer_fetcher.h"

namespace feedline::cluster {
namespace {

constexpr Duration kPingInterval = 500ms;
constexpr std::size_t kMaxConcurrentPings = 64;

/// How long the daemon's first command waits for the peers, and how long `feedline status` waits for their
/// figures.
constexpr Duration kStartTimeout = 500ms;
constexpr Duration kReportTimeout = 2s;

/// How long the mounts may take to apply one invalidation.
constexpr Duration kInvalidationTimeout = 1s;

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
              .flight_url = options.flight_url};
  return std::unique_ptr<Cluster>(new Cluster(cache, std::move(self), options, std::move(handlers)));
}

Cluster::Cluster(Cache& cache, Member self, const Options& options, Handlers handlers)
    : cache_(cache),
      handlers_(std::move(handlers)),
      cipher_(options.token),
      members_(std::move(self), cipher_, cache.fetch_resources().download_buffers, options.ca_file),
      replicated_names_(options.folder + "/sources", cipher_, handlers_.apply_name, handlers_.scrub_name),
      view_resolver_(cache),
      peer_server_(cache.fetch_resources(), cache.listings(), view_resolver_),
      invalidations_(std::bind_front(&Cluster::broadcast_invalidation, this)) {
  if (options.etcd) {
    coordinator_ = std::make_unique<EtcdCoordinator>(
        EtcdCoordinator::Options{.cipher = cipher_,
                                 .members = members_,
                                 .replicated_names = replicated_names_,
                                 .invalidations = invalidations_,
                                 .on_invalidation = std::bind_front(&Cluster::apply_invalidation, this),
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

Cluster::~Cluster() {
  stopping_ = true;
  std::ignore = invalidations_.flush(never_cancel);
}

std::unique_ptr<ViewPeers> Cluster::peers_for(const SourceIdentity& identity, Source& source) {
  return shares(identity.origin)
             ? std::make_unique<PeerFetcher>(members_, cache_.disk_cache(), cache_.limits(), identity, source)
             : nullptr;
}

void Cluster::start() {
  const Cancel timed_out = cancel_after(kStartTimeout);
  if (coordinator_) {
    coordinator_->start(timed_out);
    const MutexLock lock(mutex_);
    locks().release_if([&](const std::string&, const FileLock& file_lock)
                           FL_REQUIRES(mutex_) { return !mounts_.contains(file_lock.mount); });
  } else {
    maintain(timed_out);
  }
  repair_.emplace(members_, cache_.disk_cache());
  maintenance_ticker_.emplace(kPingInterval, [this] { maintain([this] { return stopping_.load(); }); });
}

/// A local folder, or a server on the loopback address, may be a different one on each machine.
bool Cluster::shares(const std::string& origin) const {
  return !origin.starts_with("file://") && (!is_on_loopback(origin) || is_on_loopback(members_.self().url));
}

Result<> Cluster::handle_request(const PeerMessage& message, PeerResponseWriter& writer) {
  return std::visit(
      Overloaded{
          [&](const Ping&) { return writer.send(own_status()); },
          [&](const GetChunks& request) { return peer_server_.handle(request, writer); },
          [&](const PutReplica& request) { return peer_server_.handle(request, writer); },
          [&](const GetListing& request) { return peer_server_.handle(request, writer); },
          [&](const PutListing& request) { return peer_server_.handle(request, writer); },
          [&](const GetRecordings& request) {
            return writer.send(
                RecordingsMessage{.encoded = replay::encode(cache_.recordings().load(request.name))});
          },
          [&](const RecordingsMessage& recordings) {
            cache_.recordings().add(recordings.name, replay::decode(recordings.encoded));
            return writer.send(Ack());
          },
          [&](const Invalidation& invalidation) {
            apply_invalidation(invalidation);
            return writer.send(Ack());
          },
          [&](const ForgetRequest& request) {
            return writer.send(Ack{handlers_.forget(request, writer.cancel())});
          },
          [&](const NameRecords& theirs) {
            replicated_names_.merge(theirs.all);
            return writer.send(NameRecords{replicated_names_.all()});
          },
          [&](const WriteIntents& intents) {
            unsent_.handle(intents);
            return writer.send(Ack());
          },
          [&](const SendUnsent& request) { return writer.send(unsent_.handle(request, writer.cancel())); },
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
  return members_.for_each_peer([&](PeerClient& client) { return exchange_names(client, cancel); });
}

std::vector<Cluster::MemberReport> Cluster::report_members() {
  const std::vector<MemberList::MemberEntry> entries = members_.entries();
  std::vector<MemberReport> reports(entries.size());
  const Cancel timed_out = cancel_after(kReportTimeout);
  std::ignore = parallel_for(entries.size(), kMaxConcurrentPings, [&](std::size_t index) {
    const auto& [member, client] = entries[index];
    const auto status = client->is_up() && !timed_out() ? client->ping(timed_out) : cancelled();
    reports[index] = {.status = status.value_or(PingResponse()), .problem = client->problem()};
    reports[index].status.member = member;
    if (member.id == 0 && reports[index].problem.empty()) {
      reports[index].problem = "it has not said who it is yet";
    }
    return Result<>();
  });
  reports.push_back({.status = own_status(), .is_self = true});
  std::ranges::sort(reports, {},
                    [](const auto& report) { return std::string_view(report.status.member.url); });
  return reports;
}

void Cluster::register_mount(std::int64_t mount) {
  const MutexLock lock(mutex_);
  mounts_.insert(mount);
}

PingResponse Cluster::own_status() {
  const DiskCache::Totals totals = cache_.disk_cache().totals();
  const CacheCounters& counters = cache_.counters();
  return {.member = members_.self(),
          .used_bytes = totals.used,
          .pinned_bytes = totals.pinned,
          .hit_bytes = counters.hit_bytes,
          .peer_bytes = counters.peer_bytes,
          .fetched_bytes = counters.fetched_bytes,
          .shared_bytes = counters.sent_to_peers_bytes,
          .registrations = replicated_names_.digest()};
}

void Cluster::broadcast_invalidation(std::vector<Invalidation::ChangedKey> keys, const Cancel& cancel) {
  const Invalidation invalidation{.writer = members_.self().id, .keys = std::move(keys)};
  // Without etcd, or while it fails, the invalidation goes to each peer directly.
  if (!stopping_ && (!coordinator_ || !coordinator_->put_invalidation(invalidation, cancel))) {
    members_.for_each_peer([&](PeerClient& client) {
      return client.call_unary(invalidation, cancel).transform([](const PeerMessage&) {});
    });
  }
}

void Cluster::apply_invalidation(const Invalidation& invalidation) {
  if (invalidation.writer == members_.self().id) {
    return;
  }
  for (const Invalidation::ChangedKey& changed : invalidation.keys) {
    std::string_view folder = changed.key;
    do {
      folder = parent_prefix(folder);
      cache_.listings().record_write(changed.origin, folder, this);
    } while (changed.with_folders && !folder.empty());
  }
  const Cancel timed_out = cancel_after(kInvalidationTimeout);
  for (const Invalidation::ChangedKey& changed : invalidation.keys) {
    if (changed.is_tree) {
      handlers_.forget({.origin = changed.origin, .path = changed.key}, timed_out);
    } else {
      handlers_.on_remote_change(changed.origin, changed.key, timed_out);
    }
  }
}

Result<> Cluster::exchange_names(PeerClient& client, const Cancel& cancel) {
  const PeerMessage response = FL_TRY(client.call_unary(NameRecords{replicated_names_.all()}, cancel));
  if (const auto* theirs = std::get_if<NameRecords>(&response)) {
    replicated_names_.merge(theirs->all);
  }
  return {};
}

/// Without etcd, a ping is also how this member learns a peer's ID, and finds out that their replicated names
/// differ.
void Cluster::ping(const MemberList::MemberEntry& entry, const Cancel& cancel) {
  const Result<PingResponse> status = entry.client->ping(cancel);
  if (!status || coordinator_) {
    return;
  }
  Member member = status->member;
  member.url = entry.member.url;
  if (member.id == members_.self().id) {
    members_.remove_if([&](const Member& other) { return other.url == member.url; });
    return;
  }
  members_.add(member);
  if (status->registrations != replicated_names_.digest()) {
    std::ignore = exchange_names(*entry.client, cancel);
  }
}

void Cluster::maintain(const Cancel& cancel) {
  std::vector<MemberList::MemberEntry> entries = members_.entries();
  std::ranges::for_each(entries, &PeerClient::close_idle_connections, &MemberList::MemberEntry::client);
  if (coordinator_) {
    coordinator_->put_missing_names(cancel);
    std::erase_if(entries, [](const auto& entry) { return entry.client->is_up() || entry.member.id == 0; });
  }
  std::ignore = parallel_for(entries.size(), kMaxConcurrentPings, [&](std::size_t index) {
    ping(entries[index], cancel);
    return Result<>();
  });
}

}  // namespace feedline::cluster
