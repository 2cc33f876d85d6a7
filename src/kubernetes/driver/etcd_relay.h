#pragma once

#include "base/thread_group.h"
#include "kubernetes/client/object_cache.h"
#include "net/acceptor.h"

namespace feedline::kubernetes {

/// Forwards local connections to a ready Pod of etcd's Service, until it is destroyed. The daemon uses the
/// node's own network, where the cluster's DNS and Service addresses may not work, or not yet.
class EtcdRelay {
 public:
  EtcdRelay(ApiClient& api, const std::string& name_space, const std::string& service, Fd listener);
  EtcdRelay(EtcdRelay&&) = delete;
  ~EtcdRelay() { stopping_ = true; }

 private:
  void forward(const Fd& client);
  Result<Fd> connect();

  ObjectCache slices_;
  std::atomic<bool> stopping_ = false;
  ThreadGroup connections_;
  Acceptor acceptor_;
};

}  // namespace feedline::kubernetes
