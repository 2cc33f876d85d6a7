#include "images/image_manifest.h"

#include "base/lenient_json.h"
#include "base/units.h"
#include "sources/rest/rest.h"

namespace feedline::image {
namespace {

constexpr unsigned kMaxIndexDepth = 4;
constexpr std::uint64_t kMaxImageConfigBytes = 16 * kMiB;

/// overlayfs stacks no more layers than this.
constexpr std::size_t kMaxLayers = 499;

std::optional<Platform> platform_in(const Json& object) {
  const std::string text = join_path(join_path(text_of(object, "os"), text_of(object, "architecture")),
                                     text_of(object, "variant"));
  const Result<Platform> platform = parse_platform(text);
  return text.contains('/') && platform ? std::optional(*platform) : std::nullopt;
}

std::unexpected<Error> no_such_platform(const Platform& wanted, std::string_view offered) {
  return fail(ErrorKind::not_found,
              "it has no image for the platform {}, only for {}. --platform chooses one", wanted.text(),
              offered.empty() ? "none" : offered.substr(0, kKiB));
}

Result<std::string> checked_digest(const Json& value) {
  std::string digest = text_of(value);
  if (!is_digest(digest)) {
    return fail(ErrorKind::failed, "its manifest has {}, which is no SHA-256 digest", quoted_message(digest));
  }
  return digest;
}

Result<ManifestLayer> blob_in(const Json& descriptor) {
  const auto size = parse_number<std::uint64_t>(text_of(descriptor, "size"));
  if (!size) {
    return fail(ErrorKind::failed, "its manifest is neither OCI's nor of Docker's schema 2");
  }
  return ManifestLayer{.digest = FL_TRY(checked_digest(field_of(descriptor, "digest"))), .size = *size};
}

/// Returns the digest of the index's entry for `wanted`. An entry with no platform is the fallback: it is a
/// nested index, or an image for any platform.
Result<std::string> choose_manifest(const Json& entries, const Platform& wanted) {
  std::string offered;
  const Json* unlabelled = nullptr;
  for (const Json& entry : entries) {
    const std::optional<Platform> platform = platform_in(field_of(entry, "platform"));
    if (platform == wanted) {
      return checked_digest(field_of(entry, "digest"));
    }
    if (!platform) {
      unlabelled = unlabelled != nullptr ? unlabelled : &entry;
    } else if (platform->os != "unknown") {
      offered += (offered.empty() ? "" : ", ") + platform->text();
    }
  }
  return unlabelled != nullptr ? checked_digest(field_of(*unlabelled, "digest"))
                               : no_such_platform(wanted, offered);
}

Result<std::vector<ManifestLayer>> layers_of(const Json& manifest, const Json& config) {
  const Json& blobs = field_of(manifest, "layers");
  const Json& unpacked = field_of(field_of(config, "rootfs"), "diff_ids");
  if (!unpacked.is_array() || !blobs.is_array() || blobs.size() != unpacked.size()) {
    return fail(ErrorKind::failed, "it is no container image: its configuration doesn't list its layers");
  }
  if (blobs.size() > kMaxLayers) {
    return fail(ErrorKind::too_large, "it has {} layers, and the limit is {}", blobs.size(), kMaxLayers);
  }
  std::vector<ManifestLayer> layers;
  for (std::size_t index = 0; index < blobs.size(); ++index) {
    ManifestLayer layer = FL_TRY(blob_in(blobs[index]));
    layer.unpacked_digest = FL_TRY(checked_digest(unpacked[index]));
    layer.chain_id = layers.empty() ? layer.unpacked_digest
                                    : as_digest(sha256(layers.back().chain_id + ' ' + layer.unpacked_digest));
    layers.push_back(std::move(layer));
  }
  return layers;
}

}  // namespace

Result<ImageManifest> fetch_manifest(RegistryClient& registry, const ImageReference& image,
                                     const Platform& platform, const Cancel& cancel) {
  std::string bytes = FL_TRY(registry.get_manifest(image.digest.empty() ? image.tag : image.digest, cancel));
  Json manifest = parse_json(bytes);
  for (unsigned depth = 0; field_of(manifest, "manifests").is_array(); ++depth) {
    if (depth == kMaxIndexDepth) {
      return fail(ErrorKind::too_large, "its indexes nest deeper than the limit of {}", kMaxIndexDepth);
    }
    bytes = FL_TRY(registry.get_manifest(FL_TRY(choose_manifest(manifest["manifests"], platform)), cancel));
    manifest = parse_json(bytes);
  }
  const ManifestLayer blob = FL_TRY(blob_in(field_of(manifest, "config")));
  if (blob.size > kMaxImageConfigBytes) {
    return fail(ErrorKind::too_large, "its configuration is past the limit of {}",
                format_size(kMaxImageConfigBytes));
  }
  std::string text;
  FL_TRY(registry.get_blob(blob.digest, blob.size, append_to(text), cancel)
             .transform_error(with_context("its configuration")));
  const Json config = parse_json(text);
  if (const auto actual = platform_in(config);
      actual && (actual->os != platform.os || actual->architecture != platform.architecture)) {
    return no_such_platform(platform, actual->text());
  }
  return ImageManifest{.digest = as_digest(sha256(bytes)), .layers = FL_TRY(layers_of(manifest, config))};
}

}  // namespace feedline::image
