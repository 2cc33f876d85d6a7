#include "kubernetes/provisioner/provisioner.h"

#include "kubernetes/provisioner/class_secrets.h"

namespace feedline::kubernetes {
namespace {

constexpr ResourceType kClaims{"/api/v1", "persistentvolumeclaims"};
constexpr ResourceType kClasses{"/apis/storage.k8s.io/v1", "storageclasses"};

constexpr const char* kStorageProvisioner = "volume.kubernetes.io/storage-provisioner";
constexpr const char* kProvisionedBy = "pv.kubernetes.io/provisioned-by";
constexpr const char* kDeletionSecret = "volume.kubernetes.io/provisioner-deletion-secret-name";
constexpr const char* kDeletionNamespace = "volume.kubernetes.io/provisioner-deletion-secret-namespace";

constexpr Duration kRetryInterval = 10s;
constexpr Duration kResyncInterval = 10min;

/// With it, a volume that is deleted before its claim stays until its objects are deleted.
constexpr const char* kFinalizer = "external-provisioner.volume.kubernetes.io/finalizer";

double size_of_claim(const Json& claim) {
  return std::min(parse_quantity(at(claim, "spec", "resources", "requests", "storage")).value_or(0),
                  kLargestSize);
}

Result<Json> volume_for(const Json& claim, const Json& storage_class, const Json& secret,
                        const csi::CreateRequest& request, csi::CreatedVolume created) {
  const std::string& name = request.name;
  created.attributes["size"] = std::to_string(request.bytes);
  const Json publish_secret = FL_TRY(class_secret_for(storage_class, claim, name, "node-publish"));
  return Json{{"metadata",
               {{"name", name},
                {"finalizers", Json::array({kFinalizer})},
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
                  {"nodePublishSecretRef", publish_secret}}}}}};
}

}  // namespace

Provisioner::Provisioner(ApiClient& api, ClaimStorage& claims)
    : api_(api),
      claims_(claims),
      provision_loop_(api, {{kClaims}}, std::bind_front(&Provisioner::provision_all, this)),
      reclaim_loop_(api, {{kPersistentVolumes}}, std::bind_front(&Provisioner::reclaim_all, this)) {}

Result<Duration> Provisioner::provision_all(const std::vector<ObjectList>& watched, const Cancel& cancel) {
  Duration delay = kResyncInterval;
  for (const auto& claim : watched.front()) {
    if (annotation_of(*claim, kStorageProvisioner) != kDriverName || is_being_deleted(*claim)) {
      continue;
    }
    const bool is_new = text_at(*claim, "spec", "volumeName").empty();
    if (const Result<> done = is_new ? provision(*claim, cancel) : expand(*claim); !done) {
      api_.post_warning(*claim, {{"apiVersion", "v1"}, {"kind", "PersistentVolumeClaim"}},
                        is_new ? "ProvisioningFailed" : "VolumeResizeFailed", done.error().message);
      delay = kRetryInterval;
    }
  }
  return delay;
}

Result<Duration> Provisioner::reclaim_all(const std::vector<ObjectList>& watched, const Cancel& cancel) {
  Duration delay = kResyncInterval;
  for (const auto& volume : watched.front()) {
    if (annotation_of(*volume, kProvisionedBy) != kDriverName) {
      continue;
    }
    const std::string phase = text_at(*volume, "status", "phase");
    const bool deletes = text_at(*volume, "spec", "persistentVolumeReclaimPolicy") == "Delete";
    const Result<> done =
        deletes && phase == "Released"
            ? reclaim(*volume, cancel)
            : set_finalizer(*volume, deletes && (phase != "Available" || !is_being_deleted(*volume)));
    if (!done) {
      if (done.error().kind != ErrorKind::stale) {
        api_.post_warning(*volume, {{"apiVersion", "v1"}, {"kind", "PersistentVolume"}}, "VolumeFailedDelete",
                          done.error().message);
      }
      delay = kRetryInterval;
    }
  }
  return delay;
}

/// The drivers read the volume's capacity, so there is nothing to resize.
Result<> Provisioner::expand(const Json& claim) {
  if (text_at(claim, "status", "phase") != "Bound" ||
      size_of_claim(claim) <= parse_quantity(at(claim, "status", "capacity", "storage")).value_or(0)) {
    return {};
  }
  const Json& size = at(claim, "spec", "resources", "requests");
  FL_TRY(api_.patch(kPersistentVolumes, object_named("", text_at(claim, "spec", "volumeName")),
                    {{"spec", {{"capacity", size}}}}));
  Json status = at(claim, "status");
  status["capacity"] = size;
  const Result<> set = api_.set_status(kClaims, claim, status);
  return failed_as(set, ErrorKind::stale) ? Result<>() : set;
}

Result<> Provisioner::set_finalizer(const Json& volume, bool is_wanted) {
  std::vector<std::string> finalizers =
      at(volume, "metadata").value("finalizers", std::vector<std::string>());
  const bool had_it = std::erase(finalizers, kFinalizer) > 0;
  if (had_it == is_wanted || (is_wanted && is_being_deleted(volume))) {
    return {};
  }
  if (is_wanted) {
    finalizers.emplace_back(kFinalizer);
  }
  return api_.patch(kPersistentVolumes, volume, {{"metadata", {{"finalizers", finalizers}}}});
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
  const std::string name = "pvc-" + uid_of(claim);
  const Json secret = FL_TRY(class_secret_for(storage_class, claim, name, "provisioner"));
  FL_TRY(class_secret_for(storage_class, claim, name, "node-publish"));  // Before anything is made.
  const csi::CreateRequest request{
      .name = name,
      .bytes = static_cast<std::uint64_t>(size_of_claim(claim)),
      .parameters = storage_class.value("parameters", csi::StringMap()),
      .secret = FL_TRY(api_.read_secret(text_of(secret, "namespace"), text_of(secret, "name")))};
  const csi::CreatedVolume created = FL_TRY(claims_.create(request, cancel));
  return api_.create_if_missing(kPersistentVolumes, "",
                                FL_TRY(volume_for(claim, storage_class, secret, request, created)));
}

Result<> Provisioner::reclaim(const Json& volume, const Cancel& cancel) {
  const Json& annotations = at(volume, "metadata", "annotations");
  const csi::StringMap secret = FL_TRY(
      api_.read_secret(text_of(annotations, kDeletionNamespace), text_of(annotations, kDeletionSecret)));
  FL_TRY(claims_.remove(text_at(volume, "spec", "csi", "volumeHandle"), secret, cancel));
  FL_TRY(set_finalizer(volume, false));
  return api_.remove(kPersistentVolumes, volume);
}

}  // namespace feedline::kubernetes
