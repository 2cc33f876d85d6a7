// This folder is the loadable module feedline-snapshotter.so. It translates containerd's gRPC calls into
// calls of `Snapshotter`. It is a module so that a worker which is no snapshotter doesn't load gRPC.
#include <snapshots.grpc.pb.h>

#include "frontends/grpc/grpc_socket_server.h"
#include "frontends/snapshotter/snapshotter_module.h"

namespace feedline::snapshotter {
namespace {

namespace api = containerd::services::snapshots::v1;
using grpc::ServerContext;
using grpc::Status;
using rpc::cancel_of;
using rpc::status_of;

Labels labels_in(const auto& message) {
  return {message.labels().begin(), message.labels().end()};
}

void put_time(WallTime time, api::Info::Time& out) {
  out.set_seconds(as_timespec(time).tv_sec);
  out.set_nanos(static_cast<std::int32_t>(as_timespec(time).tv_nsec));
}

void put_info(const SnapshotRecord& snapshot, api::Info& out) {
  out.set_name(snapshot.name);
  out.set_parent(snapshot.parent);
  out.set_kind(std::to_underlying(snapshot.kind));
  put_time(snapshot.created, *out.mutable_created_at());
  put_time(snapshot.updated, *out.mutable_updated_at());
  out.mutable_labels()->insert(snapshot.labels.begin(), snapshot.labels.end());
}

Status respond(const Result<SnapshotRecord>& snapshot, api::OneInfo& out) {
  return status_of(
      snapshot.transform([&](const SnapshotRecord& found) { put_info(found, *out.mutable_info()); }));
}

Status respond(const Result<Snapshotter::MountSpec>& mount, api::MountList& out) {
  return status_of(mount.transform([&](const Snapshotter::MountSpec& found) {
    api::MountList::Mount& one = *out.add_mounts();
    one.set_type(found.type);
    one.set_source(found.source);
    one.mutable_options()->Add(found.options.begin(), found.options.end());
  }));
}

class SnapshotService final : public api::Snapshots::Service {
 public:
  explicit SnapshotService(Snapshotter& snapshots) : snapshots_(snapshots) {}

  Status Prepare(ServerContext* call, const api::NewSnapshot* in, api::MountList* out) override {
    return prepare_snapshot(SnapshotKind::active, *call, *in, *out);
  }

  Status View(ServerContext* call, const api::NewSnapshot* in, api::MountList* out) override {
    return prepare_snapshot(SnapshotKind::view, *call, *in, *out);
  }

  Status Mounts(ServerContext* /*call*/, const api::SnapshotKey* in, api::MountList* out) override {
    return respond(snapshots_.mount_of(in->key()), *out);
  }

  Status Commit(ServerContext* /*call*/, const api::Commitment* in, api::Nothing* /*out*/) override {
    return status_of(snapshots_.commit(in->key(), in->name(), in->parent(), labels_in(*in)));
  }

  Status Remove(ServerContext* /*call*/, const api::SnapshotKey* in, api::Nothing* /*out*/) override {
    return status_of(snapshots_.remove(in->key()));
  }

  Status Stat(ServerContext* /*call*/, const api::SnapshotKey* in, api::OneInfo* out) override {
    return respond(snapshots_.find(in->key()), *out);
  }

  Status Update(ServerContext* /*call*/, const api::InfoChange* in, api::OneInfo* out) override {
    const auto& paths = in->update_mask().paths();
    return respond(snapshots_.update(in->info().name(), labels_in(in->info()), {paths.begin(), paths.end()}),
                   *out);
  }

  Status List(ServerContext* /*call*/, const api::FilterList* in,
              grpc::ServerWriter<api::InfoList>* out) override {
    const auto send_each = [&](const std::vector<SnapshotRecord>& all) {
      for (const SnapshotRecord& snapshot : all) {
        api::InfoList one;
        put_info(snapshot, *one.add_info());
        out->Write(one);
      }
    };
    return status_of(snapshots_.list({in->filters().begin(), in->filters().end()}).transform(send_each));
  }

  Status Usage(ServerContext* /*call*/, const api::SnapshotKey* in, api::DiskUse* out) override {
    return status_of(snapshots_.usage(in->key()).transform([&](const Snapshotter::DiskUsage& usage) {
      out->set_size(static_cast<std::int64_t>(usage.bytes));
      out->set_inodes(static_cast<std::int64_t>(usage.inodes));
    }));
  }

  Status Cleanup(ServerContext* call, const api::Nothing* /*in*/, api::Nothing* /*out*/) override {
    return status_of(snapshots_.clean_up(cancel_of(*call)));
  }

 private:
  Status prepare_snapshot(SnapshotKind kind, ServerContext& call, const api::NewSnapshot& in,
                          api::MountList& out) {
    SnapshotRecord wanted{.name = in.key(), .parent = in.parent(), .kind = kind, .labels = labels_in(in)};
    return respond(snapshots_.prepare(std::move(wanted), cancel_of(call)), out);
  }

  Snapshotter& snapshots_;
};

Result<std::shared_ptr<void>> serve(Snapshotter& snapshots, Fd listener) {
  return rpc::serve_socket({std::make_shared<SnapshotService>(snapshots)}, std::move(listener));
}

}  // namespace

extern "C" const Serve feedline_serve_snapshots = serve;

}  // namespace feedline::snapshotter
