#include "kubernetes/tenants/pod_volume_attributes.h"

#include "kubernetes/api_objects.h"

namespace feedline::kubernetes {
namespace {

constexpr std::string_view kKubeletPrefix = "csi.storage.k8s.io/";

/// Hands out each attribute once. Case, hyphens and underscores in names are ignored.
class AttributeReader {
 public:
  explicit AttributeReader(const csi::StringMap& values) {
    for (const auto& [key, value] : values) {
      if (!key.starts_with(kKubeletPrefix) && !key.starts_with("storage.kubernetes.io/")) {
        unread_[normalize(key)] = {key, std::string(trim(value))};
      }
    }
  }

  std::string take(std::string_view name, const std::string& otherwise = "") {
    const auto found = unread_.extract(normalize(name));
    return found.empty() ? otherwise : found.mapped().second;
  }

  template <class Parse>
  auto take(std::string_view name, const std::string& otherwise, const Parse& parse) {
    return parse(take(name, otherwise)).transform_error(with_context(format_text("the attribute {}", name)));
  }

  [[nodiscard]] Result<> check_none_left() const {
    if (unread_.empty()) {
      return {};
    }
    return fail(ErrorKind::usage,
                "{} is no attribute. There are source, readWrite, writeBack, ttl, profile, preload, store, "
                "size, label, "
                "userNamespace, sse, sseKmsKeyId, storageClass, awsRoleArn, azureClientId, azureTenantId, "
                "gcpAudience and "
                "gcpServiceAccount",
                printable(unread_.begin()->second.first));
  }

 private:
  static std::string normalize(std::string_view name) {
    std::string word = lower_case(trim(name));
    std::erase_if(word, [](char character) { return character == '-' || character == '_'; });
    return word;
  }

  std::map<std::string, std::pair<std::string, std::string>> unread_;
};

Result<PreloadMode> parse_preload_mode(std::string_view text) {
  if (lower_case(text) == "wait") {
    return PreloadMode::awaited;
  }
  const Result<bool> is_on = parse_switch(text);
  if (!is_on) {
    return fail(ErrorKind::usage, "{} is none of true, false and wait", printable(text));
  }
  return *is_on ? PreloadMode::detached : PreloadMode::none;
}

Result<std::optional<SourceAddress>> parse_optional_repository(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional(FL_TRY(parse_repository(text)));
}

Result<std::optional<std::uint64_t>> parse_optional_size(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional(FL_TRY(parse_size(text)));
}

/// A namespace has no dot, so no namespace can set another's label.
Result<std::string> parse_node_label(const std::string& name_space, std::string_view text) {
  constexpr std::size_t kMaxLabelName = 63;
  const std::string name = name_space + '.' + lower_case(text);
  if (!text.empty() &&
      (name.size() > kMaxLabelName || trim(name, "-.") != name ||
       name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") != std::string::npos)) {
    return fail(ErrorKind::usage, "{} is no name of up to {} letters, digits, dots and hyphens",
                printable(text), kMaxLabelName - std::min(kMaxLabelName, name_space.size() + 1));
  }
  return text.empty() ? "" : std::string(kDataLabelPrefix) + name;
}

}  // namespace

Result<VolumeSpec> parse_attributes(const csi::PublishRequest& request) {
  const auto from_kubelet = [&](std::string_view name) {
    return variable(request.attributes, {format_text("{}{}", kKubeletPrefix, name).c_str()});
  };
  const bool is_inline = from_kubelet("ephemeral") == "true";
  AttributeReader attributes(request.attributes);
  VolumeSpec spec{
      .mount = {.source = {.address = FL_TRY(
                               attributes.take("source", is_inline ? "" : request.volume, parse_address)),
                           .store = FL_TRY(attributes.take("store", "", parse_optional_repository))},
                .folder = request.folder,
                .ttl = FL_TRY(attributes.take("ttl", "60s", parse_duration)),
                .profile = FL_TRY(attributes.take("profile", "auto", parse_profile)),
                .allow_other = true},
      .preload = FL_TRY(attributes.take("preload", "false", parse_preload_mode)),
      .is_persistent = from_kubelet("ephemeral") == "false",
      .tenant = {.name_space = from_kubelet("pod.namespace"),
                 .secret = request.secret,
                 .identity = {.aws_role = attributes.take("awsRoleArn"),
                              .azure_client = attributes.take("azureClientId"),
                              .azure_tenant = attributes.take("azureTenantId"),
                              .gcp_audience = attributes.take("gcpAudience"),
                              .gcp_account = attributes.take("gcpServiceAccount")},
                 .service_account = from_kubelet("serviceAccount.name"),
                 .tokens = from_kubelet("serviceAccount.tokens"),
                 .volume_folder = request.folder},
      .pod = {.name_space = from_kubelet("pod.namespace"),
              .name = from_kubelet("pod.name"),
              .uid = from_kubelet("pod.uid")}};
  // A claim's access mode says whether it writes. An inline volume has no access mode, so it defaults to
  // read-only.
  const Target& source = spec.mount.source;
  const bool usually_writes = !is_inline && source.address.can_be_written();
  const bool writes = FL_TRY(attributes.take("readWrite", usually_writes ? "true" : "false", parse_switch));
  const bool writes_back = FL_TRY(attributes.take("writeBack", "false", parse_switch));
  if (!request.read_only && (writes || writes_back)) {
    spec.mount.writes = writes_back ? WriteMode::back : WriteMode::through;
  }
  spec.mount.allow_idmap = FL_TRY(attributes.take("userNamespace", "false", parse_switch));
  spec.mount.ignore_modes = !spec.mount.allow_idmap;
  spec.storage = FL_TRY(parse_storage_options({.sse = attributes.take("sse"),
                                               .kms_key_id = attributes.take("sseKmsKeyId"),
                                               .storage_class = attributes.take("storageClass")}));
  FL_TRY(check_storage_options(spec.storage, source.address.scheme));
  spec.size = FL_TRY(attributes.take("size", "", parse_optional_size));
  spec.node_label =
      FL_TRY(attributes.take("label", "", std::bind_front(&parse_node_label, spec.pod.name_space)));
  FL_TRY(attributes.check_none_left());
  if (source.store && !source.address.is_volume()) {
    return fail(ErrorKind::usage, "the attribute store says where a volume://NAME is. Leave it out");
  }
  return spec;
}

}  // namespace feedline::kubernetes
