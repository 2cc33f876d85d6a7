#include "kubernetes/pools/pool_slot.h"

#include "crypto/hash.h"

namespace feedline::kubernetes {
namespace {

constexpr const char* kReservedClass = "feedline-slot";
constexpr const char* kSpareClass = "feedline-spare-slot";

constexpr const char* kIdleProgram = "/opt/feedline/bin/feedline-idle";
constexpr const char* kIdleFolder = "/.feedline";
constexpr const char* kIdleCopy = "/.feedline/idle";
constexpr int kNobody = 65534;
constexpr int kStrongestPreference = 100;

/// Kubernetes requires a limit for every resource but these three, for which a limit would only slow or kill
/// a job.
bool needs_limit(const std::string& resource) {
  return resource != "cpu" && resource != "memory" && resource != "ephemeral-storage";
}

Json idle_container(const std::string& name, const std::string& image,
                    const std::vector<std::string>& command) {
  return {{"name", name},
          {"image", image},
          {"imagePullPolicy", "IfNotPresent"},
          {"command", command},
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

Json slot_for(const Json& pool, SlotClass slot_class, const std::string& image) {
  // An init container requests the resources. They stay reserved for the Pod, and once that container has
  // ended no device is held open.
  Json pod =
      pod_spec_for(pool, idle_container("hold", image, {kIdleProgram, kIdleCopy}), {{"preload", "wait"}});
  pod["initContainers"] =
      std::exchange(pod["containers"], Json::array({idle_container("idle", image, {kIdleProgram})}));
  // A container runs in each image, since the kubelet never deletes an image that is in use. It runs a copy
  // of feedline-idle, since the image may have no program that just waits.
  for (const Json& warm : at(pool, "spec", "images")) {
    pod["containers"].push_back(
        idle_container(format_text("image-{}", pod["containers"].size()), text_of(warm), {kIdleCopy}));
  }
  pod["volumes"].push_back({{"name", "idle"}, {"emptyDir", Json::object()}});
  pod["priorityClassName"] = slot_class == SlotClass::reserved ? kReservedClass : kSpareClass;
  pod["terminationGracePeriodSeconds"] = 0;
  pod["automountServiceAccountToken"] = false;
  pod["securityContext"] = {
      {"runAsNonRoot", true}, {"runAsUser", kNobody}, {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  if (const Json& nodes = at(pool, "status", "warmNodes"); !nodes.empty()) {
    pod["affinity"] = node_affinity_for(nodes);
  }
  return {{"metadata",
           {{"generateName", name_of(pool) + "-slot-"},
            {"labels", {{kPoolLabel, name_of(pool)}, {kSpecHashLabel, spec_hash_of(pool)}}},
            {"annotations", {{"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"}}},
            {"ownerReferences", owned_by(pool)}}},
          {"spec", pod}};
}

Json node_affinity_for(const std::vector<std::string>& nodes) {
  Json terms = Json::array();
  for (const std::string& node : nodes) {
    const Json field{{"key", "metadata.name"}, {"operator", "In"}, {"values", Json::array({node})}};
    terms.push_back(
        {{"weight", kStrongestPreference}, {"preference", {{"matchFields", Json::array({field})}}}});
  }
  return {{"nodeAffinity", {{"preferredDuringSchedulingIgnoredDuringExecution", terms}}}};
}

}  // namespace feedline::kubernetes
