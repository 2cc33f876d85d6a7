#include "kubernetes/csi/csi_server.h"

#include <csi.grpc.pb.h>
#include <registration.grpc.pb.h>

#include "base/log.h"
#include "frontends/grpc/grpc_socket_server.h"
#include "os/unix_socket.h"

namespace feedline::csi {
namespace {

namespace api = ::csi::v1;
using grpc::ServerContext;
using grpc::Status;
using rpc::cancel_of;
using rpc::status_of;

// Enum values from the CSI specification.
constexpr int kHasControllerService = 1;
constexpr int kCreatesAndDeletes = 1;
constexpr int kSingleNodeReaderOnly = 2;
constexpr int kMultiNodeReaderOnly = 3;

StringMap values_of(const auto& map) {
  return {map.begin(), map.end()};
}

Result<> require(bool is_given, const char* field) {
  return is_given ? Result<>() : fail(ErrorKind::usage, "the request has no {}", field);
}

Result<> check_capability(const api::Use& use) {
  if (!use.has_mount()) {
    return fail(ErrorKind::usage, "a volume is a folder. Set volumeMode to Filesystem");
  }
  for (const std::string& flag : use.mount().mount_flags()) {
    if (flag != "ro") {
      return fail(ErrorKind::usage, "{} is no mount option of this driver. Use the volume's attributes",
                  printable(flag));
    }
  }
  return {};
}

Result<> check_capabilities(const auto& uses) {
  for (const api::Use& use : uses) {
    FL_TRY(check_capability(use));
  }
  return {};
}

class IdentityService final : public api::Identity::Service {
 public:
  explicit IdentityService(Driver driver) : driver_(std::move(driver)) {}

  Status GetPluginInfo(ServerContext* /*call*/, const api::Nothing* /*in*/, api::Plugin* out) override {
    out->set_name(driver_.name);
    out->set_vendor_version(driver_.version);
    return {};
  }

  Status GetPluginCapabilities(ServerContext* /*call*/, const api::Nothing* /*in*/,
                               api::Abilities* out) override {
    out->add_capabilities()->mutable_kind()->set_type(kHasControllerService);
    return {};
  }

  Status Probe(ServerContext* /*call*/, const api::Nothing* /*in*/, api::Nothing* /*out*/) override {
    return {};
  }

 private:
  const Driver driver_;
};

class ControllerService final : public api::Controller::Service {
 public:
  explicit ControllerService(Driver driver) : driver_(std::move(driver)) {}

  Status CreateVolume(ServerContext* call, const api::NewVolume* in, api::OneVolume* out) override {
    return status_of([&] -> Result<> {
      FL_TRY(require(!in->name().empty(), "name"));
      FL_TRY(require(!in->volume_capabilities().empty(), "volume_capabilities"));
      FL_TRY(check_capabilities(in->volume_capabilities()));
      if (in->has_volume_content_source()) {
        return fail(ErrorKind::usage, "a new volume is empty, and can't have a dataSource");
      }
      const auto bytes = std::max<std::int64_t>(in->capacity_range().required_bytes(), 0);
      const CreatedVolume made = FL_TRY(driver_.create({.name = in->name(),
                                                        .bytes = static_cast<std::uint64_t>(bytes),
                                                        .parameters = values_of(in->parameters()),
                                                        .secret = values_of(in->secrets())},
                                                       cancel_of(*call)));
      out->mutable_volume()->set_capacity_bytes(bytes);
      out->mutable_volume()->set_volume_id(made.volume);
      out->mutable_volume()->mutable_volume_context()->insert(made.attributes.begin(), made.attributes.end());
      return {};
    }());
  }

  Status DeleteVolume(ServerContext* call, const api::Deletion* in, api::Nothing* /*out*/) override {
    return status_of(require(!in->volume_id().empty(), "volume_id").and_then([&] {
      return driver_.remove(in->volume_id(), values_of(in->secrets()), cancel_of(*call));
    }));
  }

  Status ValidateVolumeCapabilities(ServerContext* call, const api::Validation* in,
                                    api::Verdict* out) override {
    return status_of([&] -> Result<> {
      FL_TRY(require(!in->volume_id().empty(), "volume_id"));
      FL_TRY(require(!in->volume_capabilities().empty(), "volume_capabilities"));
      FL_TRY(driver_.find(in->volume_id(), values_of(in->secrets()), cancel_of(*call)));
      if (const Result<> fits = check_capabilities(in->volume_capabilities()); fits) {
        *out->mutable_confirmed()->mutable_volume_capabilities() = in->volume_capabilities();
      } else {
        out->set_message(fits.error().message);
      }
      return {};
    }());
  }

  Status ControllerGetCapabilities(ServerContext* /*call*/, const api::Nothing* /*in*/,
                                   api::Abilities* out) override {
    out->add_capabilities()->mutable_kind()->set_type(kCreatesAndDeletes);
    return {};
  }

 private:
  const Driver driver_;
};

class NodeService final : public api::Node::Service {
 public:
  explicit NodeService(Driver driver) : driver_(std::move(driver)) {}

  Status NodePublishVolume(ServerContext* call, const api::Publication* in, api::Nothing* /*out*/) override {
    return status_of([&] -> Result<> {
      FL_TRY(require(!in->volume_id().empty(), "volume_id"));
      FL_TRY(require(in->target_path().starts_with('/'), "absolute target_path"));
      FL_TRY(require(in->has_volume_capability(), "volume_capability"));
      const api::Use& use = in->volume_capability();
      FL_TRY(check_capability(use));
      const int mode = use.access_mode().mode();
      return driver_.publish({.volume = in->volume_id(),
                              .folder = in->target_path(),
                              .read_only = in->readonly() || mode == kSingleNodeReaderOnly ||
                                           mode == kMultiNodeReaderOnly || !use.mount().mount_flags().empty(),
                              .attributes = values_of(in->volume_context()),
                              .secret = values_of(in->secrets())},
                             cancel_of(*call));
    }());
  }

  Status NodeUnpublishVolume(ServerContext* call, const api::Withdrawal* in, api::Nothing* /*out*/) override {
    return status_of([&] -> Result<> {
      FL_TRY(require(!in->volume_id().empty(), "volume_id"));
      FL_TRY(require(!in->target_path().empty(), "target_path"));
      return driver_.unpublish(in->target_path(), cancel_of(*call));
    }());
  }

  Status NodeGetCapabilities(ServerContext* /*call*/, const api::Nothing* /*in*/,
                             api::Abilities* /*out*/) override {
    return {};
  }

  Status NodeGetInfo(ServerContext* /*call*/, const api::Nothing* /*in*/, api::NodeInfo* out) override {
    out->set_node_id(driver_.node);
    return {};
  }

 private:
  const Driver driver_;
};

class RegistrationService final : public pluginregistration::Registration::Service {
 public:
  RegistrationService(std::string name, std::string socket)
      : name_(std::move(name)), socket_(std::move(socket)) {}

  Status GetInfo(ServerContext* /*call*/, const pluginregistration::Nothing* /*in*/,
                 pluginregistration::PluginInfo* out) override {
    out->set_type("CSIPlugin");
    out->set_name(name_);
    out->set_endpoint(socket_);
    out->add_supported_versions("1.0.0");
    return {};
  }

  Status NotifyRegistrationStatus(ServerContext* /*call*/, const pluginregistration::Outcome* in,
                                  pluginregistration::Nothing* /*out*/) override {
    if (!in->plugin_registered()) {
      log::error("the kubelet refuses the driver: {}", in->error());
    }
    return {};
  }

 private:
  const std::string name_;
  const std::string socket_;
};

}  // namespace

Result<std::shared_ptr<void>> serve(Driver driver, const std::string& kubelet_folder) {
  const std::string socket = format_text("{}/plugins/{}/csi.sock", kubelet_folder, driver.name);
  const std::string registry = format_text("{}/plugins_registry/{}-reg.sock", kubelet_folder, driver.name);
  auto servers = std::make_shared<std::vector<std::shared_ptr<void>>>();
  servers->push_back(FL_TRY(
      rpc::serve_socket({std::make_shared<IdentityService>(driver),
                         std::make_shared<ControllerService>(driver), std::make_shared<NodeService>(driver)},
                        FL_TRY(listen_unix(socket)))));
  servers->push_back(
      FL_TRY(rpc::serve_socket({std::make_shared<RegistrationService>(std::move(driver.name), socket)},
                               FL_TRY(listen_unix(registry)))));
  return servers;
}

}  // namespace feedline::csi
