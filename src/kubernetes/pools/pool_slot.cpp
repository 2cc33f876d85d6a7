#include "kubernetes/pools/pool_slot.h"

#include "crypto/hash.h"

namespace feedline::kubernetes {
namespace {

constexpr const char* kReservedClass = "feedline-slot";
constexpr const char* kSpareClass = "feedline-spare-slot";

constexpr const char* kIdleFolder = "/.feedline";
constexpr int kNobody = 65534;
constexpr int kStrongestPreference = 100;

/// Kubernetes requires a limit for every resource but these three, for which a limit would only slow or kill
/// a job.
bool needs_limit(const std::string& resource) {
  return resource != "cpu" && resource != "memory" && resource != "ephemeral-storage";
}

/// The image may have no program that just waits, so the driver supplies one.
Json idle_container(const std::string& name, const std::string& image) {
  return {{"name", name},
          {"image", image},
          {"command", {format_text("{}/{}", kIdleFolder, kIdleFile)}},
          {"resources", {{"requests", {{"cpu", 0}, {"memory", 0}}}}},
          {"volumeMounts", Json::array({{{"name", "idle"}, {"mountPath", kIdleFolder}}})},
          {"securityContext",
           {{"allowPrivilegeEscalation", false}, {"capabilities", {{"drop", Json::array({"ALL"})}}}}}};
}

}  // namespace

bool is_slot(const Json& pod) {
  const std::string priority = text_at(pod, "spec", "priorityClassName");
  return priority == kReservedClass || priority == kSpareClass;
}

SlotClass class_of(const Json& slot) {
  return text_at(slot, "spec", "priorityClassName") == kReservedClass ? SlotClass::reserved
                                                                      : SlotClass::spare;
}

std::string spec_hash_of(const Json& pool) {
  Json spec = at(pool, "spec");
  spec["min"] = spec["max"] = 0;
  return format_text("{:016x}",
                     hash64(spec.dump() + text_at(pool, "metadata", "annotations", kRebootAnnotation)));
}

Json pod_spec_for(const Json& pool, Json container, const Json& attributes) {
  const Json& spec = at(pool, "spec");
  Json pod = Json::object();
  for (const char* field :
       {"nodeSelector", "tolerations", "imagePullSecrets", "serviceAccountName", "runtimeClassName"}) {
    if (spec.contains(field)) {
      pod[field] = spec[field];
    }
  }
  for (const auto& [resource, amount] : at(spec, "resources").items()) {
    container["resources"]["requests"][resource] = amount;
    if (needs_limit(resource)) {
      container["resources"]["limits"][resource] = amount;
    }
  }
  for (const Json& source : at(spec, "sources")) {
    const std::string name = format_text("source-{}", pod["volumes"].size());
    Json volume{{"driver", kDriverName}, {"volumeAttributes", source.value("attributes", Json::object())}};
    volume["volumeAttributes"].update(attributes);
    volume["volumeAttributes"]["source"] = at(source, "source");
    if (source.contains("secretName")) {
      volume["nodePublishSecretRef"]["name"] = source["secretName"];
    }
    pod["volumes"].push_back({{"name", name}, {"csi", volume}});
    container["volumeMounts"].push_back({{"name", name}, {"mountPath", at(source, "mountPath")}});
  }
  pod["containers"].push_back(std::move(container));
  return pod;
}

Json pod_metadata_for(const Json& pool) {
  return {{"labels", {{kPoolLabel, name_of(pool)}}},
          {"annotations",
           {{"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
            {"karpenter.sh/do-not-disrupt", "true"}}}};
}

void add_queue_label(Json& object, const Json& pool) {
  if (const std::string queue = text_at(pool, "spec", "queueName"); !queue.empty()) {
    object["metadata"]["labels"][kQueueLabel] = queue;
  }
}

Json slot_for(const Json& pool, SlotClass slot_class, const SlotOptions& options) {
  // A container runs in each image, since the kubelet never deletes an image that is in use.
  const Json images =
      at(pool, "spec", "images").empty() ? Json::array({options.image}) : at(pool, "spec", "images");
  // An init container requests the resources. They stay reserved for the Pod, and once that container has
  // ended no device is held open.
  Json holder = idle_container("hold", text_of(images.front()));
  holder["args"] = {"exit"};
  Json pod = pod_spec_for(pool, holder, {{"preload", "wait"}});
  pod["initContainers"] = std::exchange(pod["containers"], Json::array());
  for (const Json& image : images) {
    pod["containers"].push_back(
        idle_container(format_text("image-{}", pod["containers"].size()), text_of(image)));
  }
  pod["volumes"].push_back(
      {{"name", "idle"},
       {"csi", {{"driver", kDriverName}, {"volumeAttributes", {{kIdleAttribute, "true"}}}}}});
  pod["priorityClassName"] = slot_class == SlotClass::reserved ? kReservedClass : kSpareClass;
  pod["terminationGracePeriodSeconds"] = 0;
  pod["automountServiceAccountToken"] = false;
  pod["securityContext"] = {{"runAsNonRoot", true}, {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  if (!options.cluster_assigns_users) {
    pod["securityContext"]["runAsUser"] = kNobody;
  }
  pod["affinity"] = affinity_for_warm_nodes(pool);
  Json slot{{"metadata", pod_metadata_for(pool)}, {"spec", pod}};
  slot["metadata"].update({{"generateName", name_of(pool) + "-slot-"}, {"ownerReferences", owned_by(pool)}});
  slot["metadata"]["labels"][kSpecHashLabel] = spec_hash_of(pool);
  add_queue_label(slot, pool);
  return slot;
}

std::string warm_label_of(const Json& pool) {
  return format_text("{}{:016x}", kWarmLabelPrefix, hash64(uid_of(pool)));
}

/// Karpenter before 1.5 ignores a Pod that prefers nodes by their names.
Json affinity_for_warm_nodes(const Json& pool) {
  const Json is_warm{{"key", warm_label_of(pool)}, {"operator", "Exists"}};
  const Json term{{"weight", kStrongestPreference},
                  {"preference", {{"matchExpressions", Json::array({is_warm})}}}};
  return {{"nodeAffinity", {{"preferredDuringSchedulingIgnoredDuringExecution", Json::array({term})}}}};
}

}  // namespace feedline::kubernetes
