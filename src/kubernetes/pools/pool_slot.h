// A slot is an idle Pod that holds a job's place on a node, and brings the pool's images and sources there.
#pragma once

#include "kubernetes/api_objects.h"

namespace feedline::pools {

/// On slots, jobs and their Pods. Its value is the pool's name.
inline constexpr const char* kPoolLabel = "feedline.io/pool";

/// On slots. Its value is the `shape_of` the pool when the slot was made.
inline constexpr const char* kShapeLabel = "feedline.io/shape";

/// On a pool. A new value replaces its slots.
inline constexpr const char* kRebootAnnotation = "feedline.io/rebooted";

/// Both kinds rank above ordinary Pods. Only a firm one, which is part of the minimum, evicts any to get its
/// place.
enum class SlotClass : std::uint8_t { reserved, spare };

/// Labels prove nothing, since anyone can copy them. Only the controller may give a Pod a slot's priority.
bool is_slot(const Json& pod);

SlotClass class_of(const Json& slot);

/// A digest of all in a pool that its slots depend on.
std::string spec_hash_of(const Json& pool);

/// `image` is Feedline's own.
Json slot_for(const Json& pool, SlotClass slot_class, const std::string& image);

/// The spec of a Pod that takes a slot's place. `container` gets its resources and the pool's sources, and
/// `attributes` are added to those of each source.
Json pod_spec_for(const Json& pool, Json container, const Json& attributes);

/// The affinity of a Pod that would rather run on these nodes.
Json node_affinity_for(const std::vector<std::string>& nodes);

}  // namespace feedline::pools
