#pragma once

#include "control/control_messages.h"
#include "kubernetes/tenants/tenant_policy.h"
#include "sources/address/storage_options.h"

namespace feedline::kubernetes {

enum class PreloadMode : std::uint8_t { none, detached, awaited };

struct PodName {
  std::string name_space;
  std::string name;
  std::string uid;
};

/// What a volume's attributes ask for.
struct VolumeSpec {
  Mount mount;  ///< Its caller is not filled in yet.
  PreloadMode preload = PreloadMode::none;
  bool is_persistent = false;         ///< It has a PersistentVolume.
  std::optional<std::uint64_t> size;  ///< The most bytes that its files may have.
  std::string node_label;             ///< If not empty, the label of the nodes that have its data.
  StorageOptions storage;
  Tenant tenant;
  PodName pod;
};

Result<VolumeSpec> parse_attributes(const csi::PublishRequest& request);

}  // namespace feedline::kubernetes
