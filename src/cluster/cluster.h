// This folder makes a daemon a member of a cluster, whose disk caches then act as one. Cluster, below, wires
// the parts together and dispatches the requests of peers. docs/cluster.md has the behaviour and the
// protocol.
//
// The parts are in the subfolders. placement/ decides which member owns which data, rpc/ carries requests
// between members, and membership/ knows who is up. data/ moves chunks, listings and recordings, and preload/
// spreads a preload. notices/ tells members of each other's changes, and unsent/ of those that are unsent.
// etcd/ is the client of etcd, and locks/ builds file locks on it.
#pragma once

#include <set>

#include "base/mutex.h"
#include "cluster/data/chunk_server.h"
#include "cluster/data/listing_server.h"
#include "cluster/data/replica_repair.h"
#include "cluster/data/shared_recordings.h"
#include "cluster/etcd_coordinator.h"
#include "cluster/member_notices.h"
#include "cluster/membership/health_gossip.h"
#include "cluster/preload/preload_server.h"

namespace feedline::cluster {

/// Thread-safe. It must be created before the cache's first view, and must outlive all views.
class Cluster : public ClusterPlugin {
 public:
  struct Options {
    std::string token;
    std::string other_token;
    std::string url;  ///< The URL at which peers reach this member.
    std::string flight_url;
    std::string zone;
    std::string ca_file;
    std::string folder;  ///< For state that outlives the worker.
    std::optional<EtcdAddress> etcd;
    std::vector<std::string> peers;  ///< Without etcd, the URLs of the members. This one's may be among them.
    Duration lease = 10s;
    Duration repair_after = 5min;
    Duration retry_timeout = 5min;
  };

  /// Callbacks into the rest of the daemon, for the requests of peers.
  struct Handlers {
    MemberNotices::Mounts mounts;
    PreloadJobs::OpenView open_for_preload;
    ReplicatedNames::Apply apply_name;
    ReplicatedNames::Scrub scrub_name;
    std::function<std::optional<std::string>(std::string_view call, const Cancel& cancel)>
        handle_table_request;
  };

  struct MemberReport {
    Member member;
    std::optional<MemberHealth> health;  ///< Nothing until it has been heard.
    bool is_self = false;
    std::string problem;  ///< Why the member counts as down. Empty if it is up.
  };

  static Result<std::unique_ptr<Cluster>> join(Cache& cache, const Options& options, Handlers handlers);
  Cluster(Cluster&&) = delete;
  ~Cluster() override { stopping_ = true; }

  /// Discovers the peers, and waits briefly for them. Call it once the mounts are attached and this member
  /// can serve requests.
  void start();

  void on_workspaces_resumed() { notices_.unsent().on_workspaces_resumed(); }

  /// Whether an origin or a URL means the same on the other members.
  [[nodiscard]] bool shares(const std::string& origin) const;

  ListingPeers& listing_peers() override { return listings_; }
  std::unique_ptr<ViewPeers> peers_for(const SourceIdentity& identity, Source& source) override;
  std::unique_ptr<WorkspacePeers> peers_for_workspace(const std::string& origin, const std::string& root,
                                                      bool write_back) override {
    return shares(origin) ? notices_.unsent().peers_for(origin, root, write_back) : nullptr;
  }
  void add_view(const std::shared_ptr<View>& view) override { view_resolver_.add(view); }
  void subscribe(const std::shared_ptr<View>& view, bool has_workspace) override;
  void on_change(const std::string& origin, const std::string& key) override {
    send_invalidation({.origin = origin, .key = key});
  }

  Result<> handle_request(const PeerMessage& message, PeerResponseWriter& writer);

  void send_invalidation(Invalidation::ChangedKey key) { notices_.changes().add(std::move(key)); }

  /// These return a line for each member that was not reached.
  std::vector<std::string> forget_on_peers(const ForgetRequest& request, std::atomic<std::uint64_t>& evicted,
                                           const Cancel& cancel);
  std::vector<std::string> sync_names_with_peers(const Cancel& cancel);

  /// What has been heard of each member. It makes no call.
  std::vector<MemberReport> report_members();
  [[nodiscard]] std::string problem() const { return coordinator_ ? coordinator_->problem() : ""; }

  [[nodiscard]] bool has_locks() const { return coordinator_ != nullptr; }

  // These need `has_locks`.
  DistributedLocks& locks() { return coordinator_->locks(); }
  Result<> catch_up(const Cancel& cancel) { return coordinator_->catch_up(cancel); }
  void expire(const Topic& topic) { notices_.expire(topic); }

  /// `start` releases the locks of all other mounts. Returns whether the mount is one of an earlier worker.
  bool register_mount(std::int64_t mount);

  MemberList& members() { return members_; }
  PreloadJobs& preload_jobs() { return preload_jobs_; }
  PreloadServer& preload_server() { return preload_server_; }
  ReplicatedNames& replicated_names() { return replicated_names_; }
  [[nodiscard]] const Cipher& cipher() const { return cipher_; }

 private:
  Cluster(Cache& cache, Member self, const Options& options, Handlers handlers);

  MemberHealth own_health();

  Cache& cache_;
  const Handlers handlers_;
  const Cipher cipher_;
  MemberList members_;
  MemberDirectory directory_;
  MemberNotices notices_{members_, directory_, cache_.listings(), handlers_.mounts};
  SharedListings listings_{members_, cache_.listings().files()};
  SharedRecordings recordings_{members_, std::bind_front(&Cluster::shares, this)};
  ReplicatedNames replicated_names_;
  ViewResolver view_resolver_{cache_};
  ChunkServer chunk_server_{cache_.fetch_resources(), view_resolver_};
  ListingServer listing_server_{cache_.listings(), listings_, view_resolver_};
  PreloadJobs preload_jobs_{listings_, handlers_.open_for_preload};
  PreloadServer preload_server_{members_, preload_jobs_};
  HealthGossip gossip_;
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  std::set<std::int64_t> mounts_ FL_GUARDED_BY(mutex_);
  bool has_started_ FL_GUARDED_BY(mutex_) = false;

  std::unique_ptr<EtcdCoordinator> coordinator_;  // Null without etcd.
  std::optional<ReplicaRepair> repair_;
  std::optional<PeriodicTask> gossip_ticker_;
  std::optional<PeriodicTask> names_ticker_;
};

}  // namespace feedline::cluster
