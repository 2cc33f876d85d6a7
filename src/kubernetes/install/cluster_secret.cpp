#include "kubernetes/install/cluster_secret.h"

#include "base/log.h"
#include "base/random.h"
#include "crypto/digest.h"

namespace feedline::kubernetes {
namespace {

/// On the Secret: the number of the last step that was taken.
constexpr const char* kStepAnnotation = "feedline.io/rotation-step";
constexpr std::uint64_t kTokenUsed = 2;
constexpr std::uint64_t kRotated = 4;

/// On a workload's Pods: a digest of the Secret's keys that they read.
constexpr const char* kSecretAnnotation = "feedline.io/secret";

constexpr std::string_view kCertificateStart = "-----BEGIN CERTIFICATE-----";
constexpr Duration kRolloutPoll = 500ms;

struct Authority {
  std::string key;
  std::string certificate;
};

std::string new_token() {
  return format_text("{:016x}{:016x}{:016x}{:016x}", random_id(), random_id(), random_id(), random_id());
}

/// Each authority has a name of its own, since a verifier finds a certificate's issuer by name.
Result<Authority> new_authority() {
  const std::string both = FL_TRY(run_program({.arguments = {program_folder() + "/openssl",
                                                             "req",
                                                             "-x509",
                                                             "-config",
                                                             "/dev/null",
                                                             "-noenc",
                                                             "-days",
                                                             "3650",
                                                             "-newkey",
                                                             "ec",
                                                             "-pkeyopt",
                                                             "ec_paramgen_curve:P-256",
                                                             "-keyout",
                                                             "-",
                                                             "-subj",
                                                             format_text("/CN=feedline {:016x}", random_id()),
                                                             "-addext",
                                                             "basicConstraints=critical,CA:true",
                                                             "-addext",
                                                             "keyUsage=critical,keyCertSign"}},
                                              never_cancel));
  const std::size_t start = std::min(both.find(kCertificateStart), both.size());
  return Authority{.key = both.substr(0, start), .certificate = both.substr(start)};
}

/// The changes of the Secret's data that make a step. An empty value removes its key. The first certificate
/// of `ca.crt` is that of `ca.key`.
Result<csi::StringMap> changes_for(std::uint64_t step, csi::StringMap now) {
  const std::string& bundle = now["ca.crt"];
  const std::size_t last = std::min(bundle.rfind(kCertificateStart), bundle.size());
  if (step == 1) {
    const Authority next = FL_TRY(new_authority());
    return csi::StringMap{{"other-token", new_token()},
                          {"ca.crt", format_text("{}\n{}", trim(bundle), next.certificate)},
                          {"next-ca.key", next.key}};
  }
  if (step == kTokenUsed) {
    return csi::StringMap{{"token", now["other-token"]}, {"other-token", now["token"]}};
  }
  if (step < kRotated) {
    return csi::StringMap{{"ca.crt", bundle.substr(last) + bundle.substr(0, last)},
                          {"ca.key", now["next-ca.key"]},
                          {"next-ca.key", ""}};
  }
  return csi::StringMap{{"other-token", ""}, {"ca.crt", bundle.substr(0, bundle.find(kCertificateStart, 1))}};
}

bool is_rolled_out(const Json& workload) {
  const Json& status = at(workload, "status");
  const auto all_are = [&](std::uint64_t wanted, std::initializer_list<const char*> counts) {
    return std::ranges::all_of(counts, [&](const char* name) { return count_at(status, name) == wanted; });
  };
  return count_at(status, "observedGeneration") >= count_at(workload, "metadata", "generation") &&
         (status.contains("desiredNumberScheduled")
              ? all_are(count_at(status, "desiredNumberScheduled"),
                        {"updatedNumberScheduled", "numberAvailable"})
              : all_are(count_at(workload, "spec", "replicas"),
                        {"replicas", "updatedReplicas", "availableReplicas"}));
}

/// Whether all Pods of a workload have this digest. Its status alone also holds while an old Pod is still
/// ending.
Result<bool> have_all_pods(ApiClient& api, const Json& workload, const std::string& digest) {
  const std::string component =
      text_at(workload, "spec", "selector", "matchLabels", "app.kubernetes.io/component");
  return std::ranges::all_of(FL_TRY(api.list({.type = kPods,
                                              .labels = "app.kubernetes.io/component=" + component,
                                              .name_space = namespace_of(workload)})),
                             [&](const Json& pod) {
                               return has_terminated(pod) || annotation_of(pod, kSecretAnnotation) == digest;
                             });
}

/// Replaces the Pods that have not read the Secret as it is now, and waits for them.
Result<> roll_out(ApiClient& api, const SecretName& secret, const Cancel& cancel) {
  csi::StringMap values = FL_TRY(api.read_secret(secret.name_space, secret.name));
  const auto digest_of = [](const std::string& text) { return to_hex(sha256(text)); };
  const std::string of_authority = digest_of(values["ca.crt"]);
  const std::array workloads{
      std::tuple(kDaemonSets, "feedline-keeper",
                 digest_of(values["ca.crt"] + values["token"] + values["other-token"])),
      std::tuple(kDaemonSets, "feedline-driver", of_authority),
      std::tuple(kDeployments, "feedline-etcd-members", of_authority)};
  for (const auto& [kind, name, digest] : workloads) {
    const Result<> patched = api.patch(
        kind, object_named(secret.name_space, name),
        {{"spec", {{"template", {{"metadata", {{"annotations", {{kSecretAnnotation, digest}}}}}}}}}});
    FL_TRY(failed_as(patched, ErrorKind::not_found) ? Result<>()
                                                    : patched);  // The cluster may have its own etcd.
  }
  for (const auto& [kind, name, digest] : workloads) {
    log::info("waiting for the Pods of {}", name);
    for (Result<Json> workload;
         !failed_as(workload = api.get(kind, secret.name_space, name), ErrorKind::not_found);) {
      if (is_rolled_out(FL_TRY(workload)) && FL_TRY(have_all_pods(api, *workload, digest))) {
        break;
      }
      FL_TRY(sleep_for(kRolloutPoll, cancel) ? Result<>() : cancelled());
    }
  }
  return {};
}

}  // namespace

Result<> create_cluster_secret_if_missing(ApiClient& api, const SecretName& secret) {
  if (const Result<Json> found = api.get(kSecrets, secret.name_space, secret.name);
      !failed_as(found, ErrorKind::not_found)) {
    return found.transform([](const Json&) {});
  }
  const Authority authority = FL_TRY(new_authority());
  Json created = object_named(secret.name_space, secret.name);
  created["stringData"] = {{"token", new_token()},
                           {"monitor-token", new_token()},
                           {"ca.crt", authority.certificate},
                           {"ca.key", authority.key}};
  return api.create_if_missing(kSecrets, secret.name_space, created);
}

Result<> rotate_cluster_secret(ApiClient& api, const SecretName& secret, RotationPhase phase,
                               const Cancel& cancel) {
  for (const std::uint64_t last = phase == RotationPhase::begin ? kTokenUsed : kRotated;;) {
    const Json object = FL_TRY(api.get(kSecrets, secret.name_space, secret.name));
    const std::uint64_t taken = count_at(object, "metadata", "annotations", kStepAnnotation);
    if (taken > last || taken + 2 < last) {
      return fail(ErrorKind::usage, "run `rotate {}` first", taken > last ? "finish" : "begin");
    }
    FL_TRY(taken > 0 ? roll_out(api, secret, cancel) : Result<>());
    Json patch{{"metadata",
                {{"annotations",
                  {{kStepAnnotation, taken == kRotated ? Json() : Json(std::to_string(taken + 1))}}}}}};
    if (taken == last) {
      return taken == kRotated ? api.patch(kSecrets, object, patch) : Result<>();
    }
    for (const auto& [key, value] :
         FL_TRY(changes_for(taken + 1, FL_TRY(api.read_secret(secret.name_space, secret.name))))) {
      patch["data"][key] = value.empty() ? Json() : Json(to_base64(value));
    }
    log::info("step {} of {}", taken + 1, kRotated);
    FL_TRY(api.patch(kSecrets, object, patch));
  }
}

}  // namespace feedline::kubernetes
