// This folder installs, upgrades and removes the chart's own parts: the cluster's Secret, the keeper, etcd,
// and what an uninstall has to clean up.
//
// This file makes the Secret with the cluster's token and certificate authority, and replaces both. Nodes
// restart one at a time, so a replacement has four steps, and a node at any step works with those at the
// next:
//
//   1. The new token is accepted, and the new authority is trusted.
//   2. The new token is used. Jobs that start from here on need neither of the old ones.
//   3. The new authority signs the nodes' certificates.
//   4. The old token and the old authority are dropped.
#pragma once

#include "kubernetes/client/api_client.h"

namespace feedline::kubernetes {

struct SecretName {
  std::string name_space;
  std::string name;
};

Result<> create_cluster_secret_if_missing(ApiClient& api, const SecretName& secret);

/// `begin` takes the first two steps, and `finish` the others.
enum class RotationPhase : std::uint8_t { begin, finish };

/// Returns once all Pods have the phase's last step. After an interruption it continues where it was.
Result<> rotate_cluster_secret(ApiClient& api, const SecretName& secret, RotationPhase phase,
                               const Cancel& cancel);

}  // namespace feedline::kubernetes
