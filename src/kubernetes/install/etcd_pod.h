// Runs one member of the chart's etcd, which has no persistent disk.
//
// A new Pod joins the running members, and gets their data. A Pod that is deleted leaves first, and the last
// one waits for a successor. So locks survive evictions and upgrades, and the death of a minority. Once a
// majority of the Pods is gone for good, the others drop their data, and one founds a new etcd. Feedline's
// members restore all of it but the locks.
//
// A ConfigMap lists the Pods that have data. A Pod founds only by changing a version of it that lists no
// living Pod, so there are never two clusters.
#pragma once

#include "kubernetes/client/api_client.h"

namespace feedline::kubernetes {

Result<> run_etcd_pod(ApiClient& api, const Environment& environment, const Cancel& signalled);

}  // namespace feedline::kubernetes
