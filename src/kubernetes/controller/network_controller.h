#pragma once

#include "kubernetes/client/reconcile_loop.h"

namespace feedline::kubernetes {

/// Lists the addresses of the cluster's nodes, Pods and Services that lie in public ranges, until it is
/// destroyed. The list goes into a ConfigMap of the chart, from which each node learns to refuse tenants'
/// connections to them.
class NetworkController {
 public:
  /// `name_space` is the chart's.
  NetworkController(ApiClient& api, std::string name_space);

 private:
  Result<Duration> reconcile();

  ApiClient& api_;
  const std::string name_space_;
  ReconcileLoop loop_;
};

}  // namespace feedline::kubernetes
