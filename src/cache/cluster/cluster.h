// This daemon as a member of a cluster. docs/cluster.md tells how the parts work together.
#pragma once

#include <set>

#include "base/mutex.h"
#include "cache/cluster/coordination.h"
#include "cache/cluster/repair.h"
#include "cache/cluster/shared_listings.h"
#include "cache/cluster/supplier.h"

namespace feedline::cluster {

/// Thread-safe. It has to be made before the cache's first view, and to outlive them.
class Cluster : public ClusterPlugin {
 public:
  struct Options {
    std::string token;
    std::string url;  ///< At which the others reach this member.
    std::string flight_url;
    std::string ca_file;
    std::string folder;  ///< For what outlives the worker.
    std::optional<EtcdAddress> etcd;
    std::vector<std::string> peers;  ///< Without etcd, the URLs of the members. This one's may be among them.
    Duration lease = 10s;
    Duration patience = 5min;
  };

  /// What the rest of the daemon does when another member says so.
  struct Handlers {
    std::function<void(const std::string& origin, const std::string& key, const Cancel& cancel)> show_change;
    std::function<std::uint64_t(const Forget& order, const Cancel& cancel)>
        forget;  ///< Returns the bytes evicted.
    Registry::Apply apply_source;
    Registry::Scrub scrub_source;
    std::function<std::optional<std::string>(std::string_view call, const Cancel& cancel)> answer_table_call;
  };

  struct Report {
    Greeting greeting;
    bool is_self = false;
    std::string problem;  ///< Why it is not being asked. Empty if it is.
  };

  static Result<std::unique_ptr<Cluster>> join(Cache& cache, const Options& options, Handlers handlers);
  Cluster(Cluster&&) = delete;
  ~Cluster() override;

  /// Looks for the others, once the mounts are attached and this member can answer. It waits only briefly for
  /// them.
  void start();

  /// Whether an origin or a URL means the same on the other members.
  [[nodiscard]] bool shares(const std::string& origin) const;

  ListingPeers& listing_peers() override { return listings_; }
  std::unique_ptr<ViewPeers> peers_for(const Identity& identity, Source& source) override;
  void add_view(const std::shared_ptr<View>& view) override { accesses_.add(view); }
  void on_change(const std::string& origin, const std::string& key) override {
    note_change({.origin = origin, .key = key});
  }

  Result<> answer(const Message& question, Outlet& outlet);

  void note_change(Changed::Key key) { bulletin_.add(std::move(key)); }

  /// These return a line for each member that was not reached.
  std::vector<std::string> forget_elsewhere(const Forget& order, std::atomic<std::uint64_t>& evicted,
                                            const Cancel& cancel);
  std::vector<std::string> send_sources(const Cancel& cancel);

  /// Asks each member how it is.
  std::vector<Report> survey();
  [[nodiscard]] std::string problem() const { return coordination_ ? coordination_->problem() : ""; }

  [[nodiscard]] bool has_locks() const { return coordination_ != nullptr; }

  // These need `has_locks`.
  Locks& locks() { return coordination_->locks(); }
  void catch_up(const Cancel& cancel) { coordination_->catch_up(cancel); }
  void note_mount(std::int64_t mount);  ///< The locks of any other are released at the start.

  Roster& roster() { return roster_; }
  Registry& registry() { return registry_; }
  [[nodiscard]] const Cipher& cipher() const { return cipher_; }

 private:
  Cluster(Cache& cache, Member self, const Options& options, Handlers handlers);

  Greeting greeting();
  void post(std::vector<Changed::Key> keys, const Cancel& cancel);
  void show(const Changed& changed);
  Result<> exchange_sources(Link& link, const Cancel& cancel);
  void greet(const Roster::Seat& seat, const Cancel& cancel);
  void tend(const Cancel& cancel);

  Cache& cache_;
  const Handlers handlers_;
  const Cipher cipher_;
  Roster roster_;
  SharedListings listings_{roster_};
  Registry registry_;
  Accesses accesses_;
  Supplier supplier_;
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  std::set<std::int64_t> mounts_;  // Guarded by mutex_.

  Bulletin bulletin_;
  std::unique_ptr<Coordination> coordination_;  // Null with a fixed list.
  std::optional<Repair> repair_;
  std::optional<Ticker> tender_;
};

}  // namespace feedline::cluster
