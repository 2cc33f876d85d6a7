#include "kubernetes/driver/publish_records.h"

#include <filesystem>

#include "control/daemon_client.h"
#include "control/sync_before_exit.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kRecordGcInterval = 10s;

std::set<std::string> files_in(const std::string& folder) {
  std::set<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error); it != std::filesystem::end(it);
       it.increment(error)) {
    paths.insert(it->path());
  }
  return paths;
}

void remove_unused(const std::string& folder, const std::set<std::string>& used) {
  for (const std::string& path : files_in(folder)) {
    std::error_code error;
    const auto written = std::filesystem::last_write_time(path, error);
    if (!error && !used.contains(path) &&
        std::chrono::file_clock::now() - written > TenantPolicy::kFileLifetime) {
      std::filesystem::remove(path, error);
    }
  }
}

}  // namespace

PublishRecords::PublishRecords(DaemonHome home, const TenantPolicy& tenants)
    : home_(std::move(home)),
      tenants_(tenants),
      folder_(home_.state + "/publications"),
      loop_(std::bind_front(&PublishRecords::collect_garbage, this)) {}

Result<> PublishRecords::record_publish(const Mount& mount, const PodName& pod, bool is_mounted) {
  const MutexLock lock(write_mutex_);
  PublishRecord record = is_mounted ? find(mount.folder) : PublishRecord();
  record.pod = pod;
  record.is_writable = mount.writes != WriteMode::none;
  for (const auto& [name, value] : mount.source.caller.environment) {
    if (value.starts_with(tenants_.folder() + '/')) {
      record.credential_files.insert(value);
    }
  }
  if (!mount.size_limit_file.empty()) {
    record.credential_files.insert(mount.size_limit_file);
  }
  return save(mount.folder, record);
}

PublishRecord PublishRecords::find(const std::string& folder) const {
  const Json stored = parse_json(read_file(path_of(folder), kMiB).value_or(""));
  if (!stored.is_object()) {
    return {.credential_files = files_in(tenants_.folder())};
  }
  PublishRecord record{.pod = {.name_space = text_of(stored, "namespace"),
                               .name = text_of(stored, "name"),
                               .uid = text_of(stored, "uid")},
                       .is_writable = field_of(stored, "writable") != false};
  for (const Json& file : field_of(stored, "files")) {
    record.credential_files.insert(text_of(file));
  }
  return record;
}

Result<Duration> PublishRecords::collect_garbage(const Cancel& cancel) {
  const Result<DaemonStatus> status = daemon_status(home_, cancel);
  // A supervisor of an earlier release doesn't say which mounts the unsent writes belong to.
  if (!status || !status->problem.empty() || (has_unsent(status->uploads) && status->workspaces.empty())) {
    return kRecordGcInterval;
  }
  std::set<std::string> folders;
  std::ranges::transform(status->mounts, std::inserter(folders, folders.end()), &MountStatus::folder);
  for (const WorkspaceStatus& workspace : status->workspaces) {
    if (has_unsent(workspace.uploads)) {
      folders.insert(workspace.folder);
    }
  }
  const MutexLock lock(write_mutex_);
  const std::set<std::string> records = files_in(folder_);
  std::set<std::string> used;
  for (const std::string& folder : folders) {
    const PublishRecord record = find(folder);
    // Without a record, the volume would also protect the credential files of all later volumes.
    FL_TRY(records.contains(path_of(folder)) ? Result<>() : save(folder, record));
    used.insert(path_of(folder));
    used.insert_range(record.credential_files);
  }
  remove_unused(folder_, used);
  remove_unused(tenants_.folder(), used);
  return kRecordGcInterval;
}

std::string PublishRecords::path_of(const std::string& folder) const {
  return format_text("{}/{}", folder_, principal_of(folder));
}

/// The file is not synced. If a power cut loses a record, credential files only stay longer than needed.
Result<> PublishRecords::save(const std::string& folder, const PublishRecord& record) {
  const Json stored{{"namespace", record.pod.name_space},
                    {"name", record.pod.name},
                    {"uid", record.pod.uid},
                    {"writable", record.is_writable},
                    {"files", record.credential_files}};
  FL_TRY(make_private_folder(folder_));
  return replace_file(path_of(folder), stored.dump(-1, ' ', false, Json::error_handler_t::replace),
                      Durability::process_crash);
}

}  // namespace feedline::kubernetes
