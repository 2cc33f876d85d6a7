#include "volumes/repository/volume_storage.h"

#include "base/random.h"
#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

constexpr std::string_view kDeletedSuffix = ".deleted";
constexpr std::size_t kMaxConcurrentRecordReads = 32;

}  // namespace

Result<VolumeStorage::VersionNumbers> VolumeStorage::version_numbers(const Cancel& cancel) const {
  VersionNumbers numbers;
  for (const std::string_view name : FL_TRY(list("versions/", cancel))) {
    const std::uint32_t number = parse_number<std::uint32_t>(name.substr(0, name.find('.'))).value_or(0);
    numbers.last = std::max(numbers.last, number);
    if (number > 0 && !name.contains('.')) {
      numbers.existing.push_back(number);
    }
  }
  std::ranges::sort(numbers.existing);
  return numbers;
}

Result<VersionRecord> VolumeStorage::version(std::uint32_t number, const Cancel& cancel) const {
  if (number == 0) {
    const VersionNumbers all = FL_TRY(version_numbers(cancel));
    if (all.existing.empty()) {
      return fail(ErrorKind::not_found, "there is no such volume");
    }
    number = all.existing.back();
  }
  const Result<std::string> record = repository_->get(version_key(number), cancel);
  if (failed_as(record, ErrorKind::not_found) || failed_as(record, ErrorKind::stale)) {
    return fail(ErrorKind::not_found, "there is no version {}", number);
  }
  VersionRecord version =
      FL_TRY(decode_version(FL_TRY(record)).transform_error(with_context(format_text("version {}", number))));
  version.number = number;
  return version;
}

Result<std::vector<VersionRecord>> VolumeStorage::versions(const Cancel& cancel) const {
  const std::vector<std::uint32_t> existing = FL_TRY(version_numbers(cancel)).existing;
  std::vector<VersionRecord> all(existing.size());
  FL_TRY(parallel_for(all.size(), kMaxConcurrentRecordReads, [&](std::size_t index) -> Result<> {
    const Result<VersionRecord> read = version(existing[index], cancel);
    all[index] = failed_as(read, ErrorKind::not_found) ? VersionRecord() : FL_TRY(read);
    return {};
  }));
  std::erase_if(all, [](const VersionRecord& one) { return one.number == 0; });
  return all;
}

Result<> VolumeStorage::commit_version(const VersionRecord& version, const Cancel& cancel) const {
  const std::string record = encode_version(version);
  const Result<> added =
      repository_->add(version_key(version.number), payload_of(record), random_id(), cancel);
  if (repository_->is_in_place()) {
    wait_for_later_ctime();  // OpenVersion::check_changed_files compares with the record's.
  }
  if (!failed_as(added, ErrorKind::exists)) {
    return Result<>(added);
  }
  // The existing record may come from our own request, whose response was lost.
  return FL_TRY(repository_->get(version_key(version.number), cancel)) == record ? Result<>() : added;
}

Result<std::size_t> VolumeStorage::delete_version(std::uint32_t number, const Cancel& cancel) const {
  const VersionNumbers all = FL_TRY(version_numbers(cancel));
  if (number != 0 && !std::ranges::contains(all.existing, number)) {
    return 0;
  }
  if (number != 0 && all.existing.size() > 1) {
    FL_TRY(number == all.last ? repository_->replace(version_key(number).append(kDeletedSuffix), "", cancel)
                              : Result<>());
    FL_TRY(repository_->remove(version_key(number), cancel));
    return 1;
  }
  for (const std::string& name : FL_TRY(list("versions/", cancel))) {
    // A version that was committed since the first listing stays.
    if (parse_number<std::uint32_t>(name).value_or(0) <= all.last) {
      FL_TRY(repository_->remove(prefix_ + "versions/" + name, cancel));
    }
  }
  return all.existing.size();
}

Result<std::vector<BuildHold>> VolumeStorage::holds(const Cancel& cancel) const {
  std::vector<BuildHold> all;
  for (const std::string& name : FL_TRY(list("holds/", cancel))) {
    if (const std::optional<BuildHold> hold = parse_hold(name)) {
      all.push_back(*hold);
    }
  }
  return all;
}

Result<BuildHold> VolumeStorage::add_hold(BuildId build, BuildId base, const Cancel& cancel) const {
  const BuildHold hold{.build = build, .base = base, .since = WallClock::now()};
  FL_TRY(repository_->add_if_missing(prefix_ + "holds/" + hold.name(), payload_of(""), build, cancel));
  return BuildHold(hold);
}

Result<> VolumeStorage::release_hold(const BuildHold& hold, const Cancel& cancel) const {
  return repository_->remove(prefix_ + "holds/" + hold.name(), cancel);
}

Result<> VolumeStorage::release_holds(std::optional<BuildId> build, const Cancel& cancel,
                                      std::string_view spared) const {
  for (const BuildHold& hold : FL_TRY(holds(cancel))) {
    FL_TRY((!build || hold.build == *build) && hold.name() != spared ? release_hold(hold, cancel)
                                                                     : Result<>());
  }
  return {};
}

std::string VolumeStorage::version_key(std::uint32_t number) const {
  return format_text("{}versions/{}", prefix_, number);
}

std::string VolumeStorage::pack_key(BuildId segment, const Pack& pack) const {
  return repository_->is_folder() ? segment_key(segment) : segment_key(segment) + '/' + name_of(pack.hash);
}

}  // namespace feedline::volume
