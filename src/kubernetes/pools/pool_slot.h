// A slot is an idle Pod that reserves room for a job on a node, and brings the pool's images and sources
// there.
#pragma once

#include "kubernetes/api_objects.h"

namespace feedline::kubernetes {

/// On slots, jobs and their Pods. Its value is the pool's name.
inline constexpr const char* kPoolLabel = "feedline.io/pool";

/// On slots. Its value is the pool's `spec_hash_of` from when the slot was created.
inline constexpr const char* kSpecHashLabel = "feedline.io/shape";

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

/// `image` is Feedline's own.
Json slot_for(const Json& pool, SlotClass slot_class, const std::string& image);

/// The spec of a Pod that fills one slot. `container` gets the slot's resources and the pool's sources, and
/// `attributes` are added to each source's volume attributes.
Json pod_spec_for(const Json& pool, Json container, const Json& attributes);

/// The affinity of a Pod that prefers these nodes.
Json node_affinity_for(const std::vector<std::string>& nodes);

}  // namespace feedline::kubernetes
