#include "kubernetes/provisioner/provisioner.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kClaims{"/api/v1", "persistentvolumeclaims"};
constexpr ResourceType kVolumes{"/api/v1", "persistentvolumes"};
constexpr ResourceType kClasses{"/apis/storage.k8s.io/v1", "storageclasses"};

constexpr const char* kStorageProvisioner = "volume.kubernetes.io/storage-provisioner";
constexpr const char* kProvisionedBy = "pv.kubernetes.io/provisioned-by";
constexpr const char* kDeletionSecret = "volume.kubernetes.io/provisioner-deletion-secret-name";
constexpr const char* kDeletionNamespace = "volume.kubernetes.io/provisioner-deletion-secret-namespace";

constexpr Duration kRetryInterval = 10s;
constexpr Duration kResyncInterval = 10min;

/// The name and namespace of the StorageClass's Secret for that use, or null if it names none.
Json secret_for(const Json& storage_class, const Json& claim, std::string_view use) {
  Json reference;
  for (const char* field : {"name", "namespace"}) {
    std::string value = text_at(storage_class, "parameters",
                                format_text("csi.storage.k8s.io/{}-secret-{}", use, field).c_str());
    for (const char* part : {"name", "namespace"}) {
      const std::string pattern = format_text("${{pvc.{}}}", part);
      if (const std::size_t found = value.find(pattern); found != std::string::npos) {
        value.replace(found, pattern.size(), text_at(claim, "metadata", part));
      }
    }
    reference[field] = value;
  }
  return text_of(reference, "name").empty() ? Json() : reference;
}

Json volume_for(const Json& claim, const Json& storage_class, const std::string& name,
                const csi::CreatedVolume& created) {
  const Json secret = secret_for(storage_class, claim, "provisioner");
  return {{"metadata",
           {{"name", name},
            {"annotations",
             {{kProvisionedBy, kDriverName},
              {kDeletionSecret, text_of(secret, "name")},
              {kDeletionNamespace, text_of(secret, "namespace")}}}}},
          {"spec",
           {{"storageClassName", name_of(storage_class)},
            {"persistentVolumeReclaimPolicy", at(storage_class, "reclaimPolicy")},
            {"mountOptions", at(storage_class, "mountOptions")},
            {"accessModes", at(claim, "spec", "accessModes")},
            {"capacity", at(claim, "spec", "resources", "requests")},
            {"claimRef",
             {{"namespace", namespace_of(claim)},
              {"name", name_of(claim)},
              {"uid", at(claim, "metadata", "uid")}}},
            {"csi",
             {{"driver", kDriverName},
              {"volumeHandle", created.volume},
              {"volumeAttributes", created.attributes},
              {"nodePublishSecretRef", secret_for(storage_class, claim, "node-publish")}}}}}};
}

}  // namespace

Provisioner::Provisioner(ApiClient& api, ClaimStorage& claims)
    : api_(api),
      claims_(claims),
      provision_loop_(api, {{kClaims}}, std::bind_front(&Provisioner::provision_all, this)),
      reclaim_loop_(api, {{kVolumes}}, std::bind_front(&Provisioner::reclaim_all, this)) {}

Result<Duration> Provisioner::provision_all(const Cancel& cancel) {
  Duration delay = kResyncInterval;
  for (const Json& claim : FL_TRY(api_.list({kClaims}))) {
    const bool is_wanted = text_at(claim, "metadata", "annotations", kStorageProvisioner) == kDriverName &&
                           text_at(claim, "spec", "volumeName").empty() && !is_being_deleted(claim);
    if (const Result<> created = is_wanted ? provision(claim, cancel) : Result<>(); !created) {
      api_.post_warning(claim, {{"apiVersion", "v1"}, {"kind", "PersistentVolumeClaim"}},
                        "ProvisioningFailed", created.error().message);
      delay = kRetryInterval;
    }
  }
  return delay;
}

Result<Duration> Provisioner::reclaim_all(const Cancel& cancel) {
  Duration delay = kResyncInterval;
  for (const Json& volume : FL_TRY(api_.list({kVolumes}))) {
    const bool is_due = text_at(volume, "metadata", "annotations", kProvisionedBy) == kDriverName &&
                        text_at(volume, "status", "phase") == "Released" &&
                        text_at(volume, "spec", "persistentVolumeReclaimPolicy") == "Delete";
    if (const Result<> deleted = is_due ? reclaim(volume, cancel) : Result<>(); !deleted) {
      api_.post_warning(volume, {{"apiVersion", "v1"}, {"kind", "PersistentVolume"}}, "VolumeFailedDelete",
                        deleted.error().message);
      delay = kRetryInterval;
    }
  }
  return delay;
}

Result<> Provisioner::provision(const Json& claim, const Cancel& cancel) {
  const Json& spec = at(claim, "spec");
  if (text_at(spec, "volumeMode") == "Block" || spec.contains("dataSource") ||
      spec.contains("dataSourceRef") || spec.contains("selector")) {
    return fail(ErrorKind::usage,
                "a new volume is an empty folder. Leave out volumeMode, dataSource and selector");
  }
  const Json storage_class = FL_TRY(api_.get(kClasses, "", text_at(spec, "storageClassName")));
  if (text_at(storage_class, "provisioner") != kDriverName) {
    return fail(ErrorKind::usage, "its StorageClass has another provisioner");
  }
  constexpr double kLargestSize = 9e18;
  const double bytes =
      std::min(parse_quantity(at(spec, "resources", "requests", "storage")).value_or(0), kLargestSize);
  const Json secret = secret_for(storage_class, claim, "provisioner");
  const csi::CreateRequest request{
      .name = "pvc-" + text_at(claim, "metadata", "uid"),
      .bytes = static_cast<std::uint64_t>(bytes),
      .parameters = storage_class.value("parameters", csi::StringMap()),
      .secret = FL_TRY(api_.read_secret(text_of(secret, "namespace"), text_of(secret, "name")))};
  const csi::CreatedVolume created = FL_TRY(claims_.create(request, cancel));
  return api_.create_if_missing(kVolumes, "", volume_for(claim, storage_class, request.name, created));
}

Result<> Provisioner::reclaim(const Json& volume, const Cancel& cancel) {
  const Json& annotations = at(volume, "metadata", "annotations");
  const csi::StringMap secret = FL_TRY(
      api_.read_secret(text_of(annotations, kDeletionNamespace), text_of(annotations, kDeletionSecret)));
  FL_TRY(claims_.remove(text_at(volume, "spec", "csi", "volumeHandle"), secret, cancel));
  return api_.remove(kVolumes, volume);
}

}  // namespace feedline::kubernetes
