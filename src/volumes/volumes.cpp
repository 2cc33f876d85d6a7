#include "volumes/volumes.h"

#include "net/tenant.h"
#include "sources/object_metadata.h"
#include "volumes/build/seal_source.h"
#include "volumes/repository/version_verifier.h"

namespace feedline::volume {
namespace {

constexpr std::string_view kVolumesPrefix = "volumes/";

/// Adds to an error the repository in which the volume was looked for.
auto about_repository(const StorageLocation& location) {
  return [&location](Error error) {
    if (error.kind == ErrorKind::not_found) {
      error.message +=
          location.is_local()
              ? " on this machine. `feedline volume list` shows them, and --store names another place"
              : format_text(" in {0}. `feedline volume list --store {0}` shows them", location.text());
      return error;
    }
    return location.is_local() ? error : with_context(location.text())(std::move(error));
  };
}

Result<> check_outside_source(const VolumeStorage& storage, const StorageLocation& location,
                              const SourceAddress& source, const std::string& cache_folder) {
  const SourceAddress& repository = location.address;
  const bool is_within_source =
      (source.scheme == "file" && is_within(trim(cache_folder, "/"), source.path)) ||
      (source.scheme == repository.scheme && source.bucket == repository.bucket &&
       is_within(join_path(repository.path, trim(storage.prefix(), "/")), source.path));
  if (is_within_source) {
    return fail(ErrorKind::usage,
                "{} holds the store or the cache, so it would change as it is sealed. Keep them apart",
                source.text());
  }
  return {};
}

std::unexpected<Error> already_exists(const std::string& name) {
  return fail(ErrorKind::exists, "it exists already. `feedline volume update {}` makes its next version",
              name);
}

}  // namespace

Result<VersionRecord> Volumes::ResolvedVolume::read_version(std::uint32_t number,
                                                            const Cancel& cancel) const {
  const auto read = [&](const Cancel& stop) { return storage.version(number, stop); };
  return with_short_timeout(cancel, read).transform_error(about_repository(location));
}

Result<Volumes::SealResult> Volumes::create(const VolumeRequest& request, const SourceAddress& source,
                                            std::uint64_t command, JobProgress& progress,
                                            const Cancel& cancel) {
  const std::string& name = request.volume.name;
  const ResolvedVolume resolved =
      FL_TRY(resolve_in({.address = request.store.value_or({}), .caller = request.caller}, name));
  const auto lock = FL_TRY(repositories_.lock_volume(resolved.storage, cancel));
  // The name must also be free in the local repository, which would hide the new volume.
  for (const ResolvedVolume& candidate : {resolved, FL_TRY(resolve_in({}, name))}) {
    const Result<VersionRecord> existing = candidate.read_version(0, cancel);
    if (existing && existing->command == command) {
      return remember_addresses(resolved, name, source).transform([&] {
        return SealResult{.built = {.version = *existing}, .is_new = true};
      });
    }
    if (!failed_as(existing, ErrorKind::not_found)) {
      return existing ? already_exists(name) : std::unexpected(existing.error());
    }
  }
  SealResult sealed = FL_TRY(
      seal_into(resolved, nullptr, {.address = source, .caller = request.caller}, command, progress, cancel));
  FL_TRY(sealed.is_new ? Result<>() : already_exists(name));
  FL_TRY(remember_addresses(resolved, name, source));
  return sealed;
}

Result<Volumes::SealResult> Volumes::update(const VolumeRequest& request,
                                            const std::optional<SourceAddress>& source, std::uint64_t command,
                                            JobProgress& progress, const Cancel& cancel) {
  const ResolvedVolume resolved = FL_TRY(resolve_to_change(request, cancel));
  const auto lock = FL_TRY(repositories_.lock_volume(resolved.storage, cancel));
  const VersionRecord version = FL_TRY(resolved.read_version(0, cancel));
  const StorageLocation from{.address = source ? *source : FL_TRY(source_of(resolved, version)),
                             .caller = request.caller};
  SealResult sealed{.built = {.version = version}, .is_new = true};
  if (version.command != command) {
    const OpenVersion base = FL_TRY(repositories_.open(resolved.storage, version, cancel));
    sealed = FL_TRY(seal_into(resolved, &base, from, command, progress, cancel));
  }
  FL_TRY(remember_addresses(resolved, request.volume.name, from.address));
  return sealed;
}

Result<Volumes::SealResult> Volumes::seal_into(const ResolvedVolume& resolved, const OpenVersion* base,
                                               StorageLocation source, std::uint64_t command,
                                               JobProgress& progress, const Cancel& cancel) {
  FL_TRY(check_outside_source(resolved.storage, resolved.location, source.address, repositories_.folder()));
  const auto about_source = with_context(source.text());
  set_storage_options(source.caller.environment, {});  // They are for the repository.
  const std::shared_ptr<View> view = FL_TRY(deps_.open_source_view(source, cancel));
  const std::uint64_t fingerprint =
      FL_TRY(scan_source(view->walker(), view->root(), progress, cancel).transform_error(about_source));
  if (base != nullptr && base->version.fingerprint == fingerprint) {
    return SealResult{.built = {.version = base->version}};
  }
  const auto has_source_changed = [&] -> Result<bool> {
    const std::shared_ptr<View> fresh = FL_TRY(deps_.open_source_view(source, cancel));
    JobProgress ignored;
    return FL_TRY(scan_source(fresh->walker(), fresh->root(), ignored, cancel)) != fingerprint;
  };
  const WriteTree write_tree = [&](PiecePacker& packer, IndexWriter& writer) -> Result<VersionRecord> {
    const SealJob job{.source = view->source(),
                      .walker = view->walker(),
                      .scheduler = view->scheduler(),
                      .counters = view->cache().counters(),
                      .origin = view->origin(),
                      .root = view->root(),
                      .base = base != nullptr ? base->index.get() : nullptr,
                      .packer = packer,
                      .writer = writer,
                      .window = repositories_.window_bytes(),
                      .progress = progress};
    const Result<std::uint64_t> sealed = seal_source(job, cancel);
    if (sealed ? *sealed != fingerprint || FL_TRY(has_source_changed())
               : sealed.error().kind == ErrorKind::stale) {
      return fail(ErrorKind::stale,
                  "{} changed while it was being sealed{}. Nothing was published. Run it again, and it goes "
                  "on from here",
                  source.text(), sealed ? "" : " (" + sealed.error().message + ')');
    }
    return VersionRecord{.source = source.text(),
                         .fingerprint = FL_TRY(sealed),
                         .files = progress.files,
                         .bytes = progress.bytes,
                         .command = command};
  };
  const ChooseNumber choose_number = [&](const std::optional<VersionRecord>& newest, std::uint32_t last,
                                         const VersionRecord& built) {
    return newest && (base == nullptr || newest->fingerprint == built.fingerprint) ? 0 : last + 1;
  };
  const BuildResult built =
      FL_TRY(build_version(repositories_, resolved.storage, base, write_tree, choose_number, cancel));
  return SealResult{.built = built, .is_new = built.version.command == command};
}

/// Anyone who can write to the repository can write a version record. So the source that a record names must
/// not make this machine read its own files, or call an arbitrary server, and store the result in the
/// repository.
Result<SourceAddress> Volumes::source_of(const ResolvedVolume& resolved, const VersionRecord& version) {
  const KnownAddresses::Addresses known = FL_TRY(deps_.known_addresses.read());
  const auto entry = known.sources.find(resolved.storage.id());
  if (entry != known.sources.end() && entry->second.text() == version.source) {
    return entry->second;
  }
  const std::string scheme = lower_case(version.source.substr(0, version.source.find(':')));
  if (!resolved.location.is_local() && !is_scheme_of_buckets(scheme) && scheme != "hf") {
    return fail(ErrorKind::failed,
                "it was made elsewhere, from {}. To read that here, name it after the volume",
                printable(version.source));
  }
  return parse_address(version.source);
}

Result<Volumes::ListResult> Volumes::list(const std::optional<SourceAddress>& location, const Caller& caller,
                                          const Cancel& cancel) {
  ListResult result;
  if (location) {
    FL_TRY(list_repository({.address = *location, .caller = caller}, std::nullopt, result, cancel)
               .transform_error(with_context(location->text())));
    return result;
  }
  FL_TRY(list_repository({}, std::nullopt, result, cancel));
  std::vector<std::pair<std::optional<std::string>, SourceAddress>> others;
  if (deps_.default_repository) {
    others.emplace_back(std::nullopt, *deps_.default_repository);
  }
  for (const auto& [name, address] : FL_TRY(deps_.known_addresses.read()).stores) {
    if (address != deps_.default_repository) {
      others.emplace_back(name, address);
    }
  }
  std::set<std::string> failed;
  for (const auto& [name, address] : others) {
    if (failed.contains(address.text())) {
      continue;
    }
    if (const Result<> listed = list_repository({address, caller}, name, result, cancel); !listed) {
      failed.insert(address.text());
      result.problems.push_back(with_context(address.text())(listed.error()).message);
    }
  }
  std::ranges::stable_sort(result.versions, {}, &VersionSummary::name);
  return result;
}

Result<> Volumes::list_repository(const StorageLocation& location, std::optional<std::string> name,
                                  ListResult& out, const Cancel& cancel) {
  const std::shared_ptr<Repository> repository = FL_TRY(repositories_.open(location));
  const auto names = [&](const Cancel& stop) { return repository->list(std::string(kVolumesPrefix), stop); };
  for (const std::string& folder :
       name ? std::vector{*name + '/'} : FL_TRY(with_short_timeout(cancel, names))) {
    if (parse_name(folder, "volume").value_or("") + '/' != folder) {
      continue;
    }
    const VolumeStorage storage(repository, std::string(kVolumesPrefix) + folder);
    const std::vector<VersionRecord> local = FL_TRY(repositories_.local_of(storage).versions(cancel));
    for (const VersionRecord& version :
         FL_TRY(with_short_timeout(cancel, [&](const Cancel& stop) { return storage.versions(stop); }))) {
      out.versions.push_back({.name = std::string(trim(folder, "/")),
                              .store = location.text(),
                              .version = version,
                              .is_here = std::ranges::contains(local, version.build, &VersionRecord::build)});
    }
  }
  return {};
}

Result<std::pair<std::size_t, std::uint64_t>> Volumes::verify(const VolumeRequest& request,
                                                              JobProgress& progress, const Cancel& cancel) {
  const ResolvedVolume resolved = FL_TRY(resolve(request));
  std::vector<VersionRecord> versions{FL_TRY(resolved.read_version(request.volume.number, cancel))};
  if (request.volume.number == 0) {
    versions = FL_TRY(resolved.storage.versions(cancel));
  }
  std::uint64_t repaired = 0;
  VersionVerifier verifier;
  for (const VersionRecord& version : versions) {
    const auto about_version = with_context(format_text("version {}", version.number));
    const OpenVersion opened =
        FL_TRY(repositories_.open_verified(resolved.storage, version, cancel).transform_error(about_version));
    FL_TRY(verifier.check(opened, progress, cancel).transform_error(about_version));
    if (opened.is_copied() &&
        opened.local.version(version.number, cancel).value_or({}).build == version.build) {
      repaired += FL_TRY(repositories_.download(opened, progress, cancel, Repositories::Trust::nothing));
    }
  }
  return std::pair(versions.size(), repaired);
}

Result<GcResult> Volumes::remove(const VolumeRequest& request, const Cancel& cancel) {
  const auto& [name, number] = request.volume;
  const ResolvedVolume resolved = FL_TRY(resolve_to_change(request, cancel));
  const VolumeStorage& storage = resolved.storage;
  // Reports an outage promptly, before the calls that would wait it out.
  const auto probe = [&](const Cancel& stop) { return storage.version_numbers(stop); };
  FL_TRY(with_short_timeout(cancel, probe).transform_error(about_repository(resolved.location)));
  const auto lock = FL_TRY(repositories_.lock_volume(storage, cancel));
  const bool was_building = number == 0 && FL_TRY(abandon_build(repositories_, storage, cancel));
  const bool had_bytes = !FL_TRY(storage.list("data/", cancel)).empty();
  const std::size_t deleted = FL_TRY(storage.delete_version(number, cancel));
  FL_TRY(repositories_.drop_copy(storage, number, cancel));
  GcResult gc = FL_TRY(repositories_.collect_garbage(storage, cancel)
                           .transform_error(with_context("it is deleted, but its space is not freed")));
  if (gc.is_empty) {
    bool was_known = false;
    FL_TRY(deps_.known_addresses.update([&](KnownAddresses::Addresses& known) {
      known.sources.erase(storage.id());
      was_known = std::erase_if(known.stores, [&](const auto& entry) {
                    return entry.first == name && entry.second == resolved.location.address;
                  }) > 0;
    }));
    if (was_known) {
      deps_.on_repository_changed(name, std::nullopt);
    }
  }
  if (deleted == 0 && !was_building && (number != 0 || !had_bytes)) {
    return std::unexpected(about_repository(resolved.location)(
        storage.version(number, cancel).error_or(Error{.message = "it has appeared just now"})));
  }
  return gc;
}

Result<LocatedVolume> Volumes::locate(const VolumeRequest& request, const Cancel& cancel) {
  return locate(FL_TRY(resolve(request)), request, cancel);
}

Result<LocatedVolume> Volumes::locate(const ResolvedVolume& resolved, const VolumeRequest& request,
                                      const Cancel& cancel) {
  const VersionRecord version =
      FL_TRY(repositories_.find_version(resolved.storage, request.volume.number, cancel)
                 .transform_error(about_repository(resolved.location)));
  const OpenVersion opened = FL_TRY(repositories_.open(resolved.storage, version, cancel));
  const Result<> complete = opened.check_complete();
  FL_TRY(opened.is_copied() ? Result<>() : complete);
  // A tenant must not change what a name means for others.
  const bool is_from_owner = tenant_in(request.caller.environment).empty();
  FL_TRY(request.store && is_from_owner ? remember_addresses(resolved, request.volume.name, std::nullopt)
                                        : Result<>());
  return LocatedVolume{.store = resolved.location,
                       .name = request.volume.name,
                       .version = version,
                       .files = opened.kernel_files(),
                       .is_here = complete && opened.check_changed_files(cancel)};
}

Result<OpenVersion> Volumes::open(const LocatedVolume& located, const Cancel& cancel) {
  return repositories_.open(FL_TRY(resolve_in(located.store, located.name)).storage, located.version, cancel);
}

Result<VersionRecord> Volumes::preload(const VolumeRequest& request, JobProgress& progress,
                                       const Cancel& cancel) {
  const ResolvedVolume resolved = FL_TRY(resolve(request));
  VersionRecord version = FL_TRY(locate(resolved, request, cancel)).version;
  progress.files = version.files;
  const OpenVersion opened = FL_TRY(repositories_.open(resolved.storage, version, cancel));
  FL_TRY(deps_.tenant_copies.add(tenant_name_in(request.caller.environment), opened, cancel));
  FL_TRY(repositories_.download(opened, progress, cancel));
  return version;
}

Result<GcResult> Volumes::evict(const VolumeRequest& request, const Cancel& cancel) {
  const ResolvedVolume resolved = FL_TRY(resolve(request));
  if (resolved.storage.repository().is_in_place()) {
    FL_TRY(resolved.storage.version(request.volume.number, cancel)
               .transform_error(about_repository(resolved.location)));
    return fail(
        ErrorKind::failed,
        "this machine has no copy of it, only the volume itself. `feedline volume delete` removes that");
  }
  return repositories_.drop_copy(resolved.storage, request.volume.number, cancel);
}

Result<> Volumes::set_repository_of(const std::string& name, const std::optional<SourceAddress>& location) {
  return deps_.known_addresses.update([&](KnownAddresses::Addresses& known) {
    if (location) {
      known.stores[name] = *location;
    } else {
      std::erase_if(known.stores,
                    [&](const auto& entry) { return entry.first == name && entry.second.scheme != "file"; });
    }
  });
}

Result<Volumes::ResolvedVolume> Volumes::resolve_in(StorageLocation location, const std::string& name) {
  FL_TRY(check_storage_options(storage_options_in(location.caller.environment), location.address.scheme));
  const std::shared_ptr<Repository> repository =
      FL_TRY(repositories_.open(location).transform_error(with_context(location.text())));
  location.identity = repository->identity();
  return ResolvedVolume{.location = std::move(location),
                        .storage = VolumeStorage(repository, format_text("{}{}/", kVolumesPrefix, name))};
}

Result<Volumes::ResolvedVolume> Volumes::resolve(const VolumeRequest& request) {
  const std::string& name = request.volume.name;
  std::optional<SourceAddress> location = request.store;
  if (!location &&
      FL_TRY(FL_TRY(resolve_in({}, name)).storage.version_numbers(never_cancel)).existing.empty()) {
    const KnownAddresses::Addresses known = FL_TRY(deps_.known_addresses.read());
    const auto entry = known.stores.find(name);
    location = entry != known.stores.end() ? entry->second : deps_.default_repository;
  }
  return resolve_in({.address = location.value_or({}), .caller = request.caller}, name);
}

Result<Volumes::ResolvedVolume> Volumes::resolve_to_change(const VolumeRequest& request,
                                                           const Cancel& cancel) {
  ResolvedVolume resolved = FL_TRY(resolve(request));
  const auto newest_metadata = [&](const Cancel& stop) -> Result<ObjectMetadata> {
    const std::vector<std::uint32_t> numbers = FL_TRY(resolved.storage.version_numbers(stop)).existing;
    return numbers.empty() ? ObjectMetadata()
                           : resolved.storage.repository().metadata_of(
                                 resolved.storage.version_key(numbers.back()), stop);
  };
  if (!resolved.location.address.is_bucket()) {
    return resolved;
  }
  const ObjectMetadata stored = metadata_to_store(
      {.inherited = FL_TRY(
           with_short_timeout(cancel, newest_metadata).transform_error(about_repository(resolved.location)))},
      storage_options_in(request.caller.environment));
  set_storage_options(resolved.location.caller.environment, storage_options_of(stored));
  return resolve_in(resolved.location, request.volume.name);
}

Result<> Volumes::remember_addresses(const ResolvedVolume& resolved, const std::string& name,
                                     const std::optional<SourceAddress>& source) {
  bool has_changed = false;
  FL_TRY(deps_.known_addresses.update([&](KnownAddresses::Addresses& known) {
    if (!resolved.location.is_local()) {
      has_changed = std::exchange(known.stores[name], resolved.location.address) != resolved.location.address;
    }
    if (source) {
      known.sources[resolved.storage.id()] = *source;
    }
  }));
  if (has_changed && !resolved.storage.repository().is_folder()) {
    deps_.on_repository_changed(name, resolved.location.address);
  }
  return {};
}

}  // namespace feedline::volume
