#pragma once

#include "kubernetes/driver/awaited_preloads.h"
#include "kubernetes/driver/data_labels.h"
#include "kubernetes/driver/drain_blocker.h"
#include "kubernetes/driver/publish_records.h"

namespace feedline::kubernetes {

/// Implements CSI's NodePublishVolume and NodeUnpublishVolume, by having the node's daemon mount and unmount
/// Pods' volumes. Thread-safe.
class PodVolumePublisher {
 public:
  PodVolumePublisher(ApiClient& api, DaemonHome home, const TenantPolicy& tenants, DrainBlocker& blocker,
                     const std::string& node)
      : api_(api),
        home_(std::move(home)),
        tenants_(tenants),
        blocker_(blocker),
        records_(home_, tenants),
        preloads_(api, home_, node),
        labels_(api, home_, node) {}

  /// The kubelet repeats this call every minute or so, with fresh tokens.
  Result<> publish(const csi::PublishRequest& request, const Cancel& cancel);

  /// Unmounts at once, so that a later Pod can take the unsent writes over. It succeeds only when none are
  /// left, and until then the kubelet doesn't finish deleting the Pod.
  Result<> unpublish(const std::string& folder, const Cancel& cancel);

 private:
  Result<> mount(const VolumeSpec& spec, const Cancel& cancel);
  Result<> unmount(const std::string& folder, const PodName& pod, const Cancel& cancel);
  Result<> unmount_and_send(const std::string& folder, const PodName& pod, const Cancel& cancel);

  /// Describes the volume's unsent writes. Empty if there are none.
  [[nodiscard]] Result<std::string> unsent_of(const std::string& folder, const Cancel& cancel) const;
  void warn_of_unsent(const PodName& pod, const std::string& message);
  Result<> run_command(const Message& command, const Cancel& cancel) const;

  /// Writes the file from which the worker reads the volume's size, and returns its path.
  Result<std::string> write_size_limit(const VolumeSpec& spec);

  ApiClient& api_;
  const DaemonHome home_;
  const TenantPolicy& tenants_;
  DrainBlocker& blocker_;
  PublishRecords records_;
  AwaitedPreloads preloads_;
  DataLabels labels_;
};

}  // namespace feedline::kubernetes
