// A slot is an idle Pod that reserves room for a job on a node, and brings the pool's images and sources
// there.
#pragma once

#include "kubernetes/api_objects.h"

namespace feedline::kubernetes {

/// On slots, jobs and their Pods. Its value is the pool's name.
inline constexpr const char* kPoolLabel = "feedline.io/pool";

/// On slots. Its value is the pool's `spec_hash_of` from when the slot was created.
inline constexpr const char* kSpecHashLabel = "feedline.io/shape";

/// On a Job or a Pod that Kueue has to admit.
inline constexpr const char* kQueueLabel = "kueue.x-k8s.io/queue-name";

/// On a pool. A new value replaces its slots.
inline constexpr const char* kRebootAnnotation = "feedline.io/rebooted";

/// Both classes have a higher priority than ordinary Pods. Only a reserved slot, which is part of the pool's
/// minimum, evicts other Pods to get room.
enum class SlotClass : std::uint8_t { reserved, spare };

/// Goes by the priority class, which only the controller may give a Pod. Anyone could copy the labels.
bool is_slot(const Json& pod);

SlotClass class_of(const Json& slot);

/// A hash of everything in a pool that its slots depend on.
std::string spec_hash_of(const Json& pool);

struct SlotOptions {
  std::string image;                   ///< Feedline's own, for a pool that has none.
  bool cluster_assigns_users = false;  ///< As OpenShift does.
};

Json slot_for(const Json& pool, SlotClass slot_class, const SlotOptions& options);

/// What slots and the Pods of jobs share. It keeps autoscalers from evicting them.
Json pod_metadata_for(const Json& pool);

/// Puts a slot or a Job into the pool's queue of Kueue, if it names one.
void add_queue_label(Json& object, const Json& pool);

/// The spec of a Pod that fills one slot. `container` gets the slot's resources and the pool's sources, and
/// `attributes` are added to each source's volume attributes.
Json pod_spec_for(const Json& pool, Json container, const Json& attributes);

/// The label of the nodes on which the pool has been warm, and the affinity that prefers them.
std::string warm_label_of(const Json& pool);
Json affinity_for_warm_nodes(const Json& pool);

}  // namespace feedline::kubernetes
