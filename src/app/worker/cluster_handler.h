#pragma once

#include "app/tables/table_service.h"
#include "app/worker/named_sources.h"
#include "app/worker/view_factory.h"
#include "cluster/cluster.h"

namespace feedline {

/// Formats a heading with the number of members, and a line for each of the first few. Empty if there are
/// none.
std::string describe_members(std::string_view heading, const std::vector<std::string>& missed);

/// Joins the cluster, and handles the commands that affect all members: changes of named sources, evictions
/// and refreshes. Outside a cluster, each does only its local part. Thread-safe.
class ClusterHandler {
 public:
  /// How a change from any member takes effect on this one.
  struct Callbacks {
    std::function<void(const std::string& origin, const std::string& key, const Cancel& cancel)>
        invalidate_key;
    std::function<std::uint64_t(const cluster::ForgetRequest& invalidation, const Cancel& cancel)> invalidate;
    std::function<Result<>(const Cancel& cancel)> sync_sources;
    std::function<Result<TableService*>()> tables;
    std::function<Result<>(const std::string& name, const std::string& repository)> record_volume_location;
  };

  ClusterHandler(Cache& cache, ViewFactory& views, NamedSources& sources, Callbacks callbacks)
      : cache_(cache), views_(views), sources_(sources), callbacks_(std::move(callbacks)) {}

  /// Call it before any other method.
  Result<> join(const Settings& settings, const std::string& state_folder);

  /// Call it once the mounts are attached and the HTTP port is served.
  void start();

  /// Each of these returns a summary that names the members that were not reached.
  Result<Done> add_source(const AddSource& command, const Cancel& cancel);
  Result<Done> remove_source(const std::string& name, const Cancel& cancel);
  Done invalidate(const cluster::ForgetRequest& invalidation, const std::string& source,
                  const Cancel& cancel);

  /// Tells the other members which repository holds a volume, or that none does.
  void replicate_volume_location(const std::string& name, const std::optional<SourceAddress>& repository);

  ClusterStatus status();

  /// Null unless the daemon has joined one.
  [[nodiscard]] cluster::Cluster* cluster() const { return cluster_.get(); }

 private:
  /// Applies a change of a replicated name, which is that of a volume, a table or a source.
  Result<> apply(const cluster::NameRecord& record);
  Result<Done> replicate_source(const std::string& name, std::string definition, const Cancel& cancel);

  Cache& cache_;
  ViewFactory& views_;
  NamedSources& sources_;
  const Callbacks callbacks_;
  std::unique_ptr<cluster::Cluster> cluster_;
};

}  // namespace feedline
