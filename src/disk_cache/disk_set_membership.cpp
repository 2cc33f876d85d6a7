// The part of DiskSet that opens the disks, and tracks which of them take objects.
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/log.h"
#include "base/random.h"
#include "disk_cache/disk_set.h"

namespace feedline {
namespace {

constexpr Duration kDiskMaintenanceInterval = 250ms;

/// A disk is probed no more often than this, since a probe waits for all that is being written to it.
constexpr Duration kProbeInterval = 5s;

/// A disk is weighed again once its room is off by this factor. That costs some lookups, so it should be
/// rare.
constexpr std::uint64_t kReweighFactor = 4;

struct FolderSpace {
  dev_t device;
  ino_t inode;
  std::uint64_t free_bytes;
};

Result<FolderSpace> create_and_measure(const std::string& folder) {
  FL_TRY(make_private_folder(folder));
  struct stat status{};
  struct statvfs space{};
  if (::stat(folder.c_str(), &status) != 0 || ::statvfs(folder.c_str(), &space) != 0) {
    return fail_errno("cannot measure {}", folder);
  }
  return FolderSpace{
      .device = status.st_dev, .inode = status.st_ino, .free_bytes = space.f_bavail * space.f_frsize};
}

}  // namespace

Result<std::unique_ptr<DiskSet>> DiskSet::open(const CacheShard::Shared& shared, const Options& options) {
  if (options.folders.size() > kMaxDisks) {
    return fail(ErrorKind::usage, "a cache has at most {} folders", kMaxDisks);
  }
  std::unique_ptr<DiskSet> set(new DiskSet());
  FL_TRY(set->add_folders(options.folders));
  FL_TRY(set->open_disks(shared, options));
  set->join_disks();
  return set;
}

Result<> DiskSet::add_folders(const std::vector<std::string>& folders) {
  std::vector<std::optional<FolderSpace>> spaces;
  std::vector<std::string> problems;
  for (const std::string& folder : folders) {
    const Result<FolderSpace> space = create_and_measure(folder);
    if (!space && spaces.empty()) {
      return std::unexpected(space.error());
    }
    const auto is_same = [&](const std::optional<FolderSpace>& other) {
      return space && other && other->device == space->device && other->inode == space->inode;
    };
    if (std::ranges::none_of(spaces, is_same)) {
      disks_.emplace_back().folder = folder;
      spaces.push_back(space ? std::optional(*space) : std::nullopt);
      problems.push_back(space ? "" : space.error().message);
    }
  }
  for (std::size_t disk = 0; disk < spaces.size(); ++disk) {
    if (const std::optional<FolderSpace>& space = spaces[disk]) {
      const auto sharers = std::ranges::count_if(spaces, [&](const std::optional<FolderSpace>& other) {
        return other && other->device == space->device;
      });
      disks_[disk].free_bytes = space->free_bytes / sharers;
      if (sharers > 1) {
        log::info("{} shares its file system with another cache folder, so they divide its free space",
                  disks_[disk].folder);
      }
    }
  }
  const MutexLock lock(mutex_);
  problems_ = std::move(problems);
  return {};
}

Result<> DiskSet::open_disks(const CacheShard::Shared& shared, const Options& options) {
  const std::vector<DiskReport> before = report();
  return parallel_for(disks_.size(), disks_.size(), [&](std::size_t number) -> Result<> {
    Member& member = disks_[number];
    Result<std::unique_ptr<CacheDisk>> disk = fail(ErrorKind::failed, "{}", before[number].problem);
    if (before[number].problem.empty()) {
      disk = CacheDisk::open(shared, {.folder = member.folder,
                                      .number = static_cast<std::uint32_t>(number),
                                      .disk_count = disks_.size(),
                                      .free_bytes = member.free_bytes,
                                      .capacity = options.capacity,
                                      .max_open_files = options.max_open_files / disks_.size()});
    }
    if (disk) {
      member.disk = *std::move(disk);
      member.state = State::active;
      return {};
    }
    const bool is_locked = disk.error().kind == ErrorKind::exists;
    if (is_locked || number == 0) {
      return fail(is_locked ? ErrorKind::unavailable : ErrorKind::failed, "{}", disk.error().message);
    }
    log::warning("the cache goes on without {}: {}", member.folder, disk.error().message);
    const MutexLock lock(mutex_);
    problems_[number] = disk.error().message;
    return {};
  });
}

void DiskSet::join_disks() {
  std::vector<Member*> members;
  for (Member& member : disks_) {
    if (member.disk) {
      member.label = member.disk->found_label();
      member.stored_label = read_disk_label(member.folder).value_or(std::nullopt).value_or(DiskLabel());
      member.unbroken_epoch = member.label.unbroken_epoch;
      members.push_back(&member);
      std::ranges::transform(member.disk->shards(), std::back_inserter(shards_),
                             &std::unique_ptr<CacheShard>::get);
    }
  }
  const std::uint64_t epoch = next_epoch();
  std::set<std::uint64_t> ids;
  for (Member* member : members) {
    DiskLabel& label = member->label;
    const std::uint64_t room = std::max<std::uint64_t>(member->free_bytes + member->disk->disk_bytes(), 1);
    room_ += room;
    // A copied folder has the ID of its original.
    const bool is_new = label.id == 0 || !ids.insert(label.id).second;
    const bool is_reweighed = room / kReweighFactor > label.weight || label.weight / kReweighFactor > room;
    const bool was_away = std::ranges::any_of(members, [&](const Member* other) {
      return other->stored_label.id != 0 && !std::ranges::contains(other->stored_label.members, label.id);
    });
    if (label.id != 0 && (is_new || room < label.weight / kReweighFactor)) {
      label.first_epoch = 0;  // Its objects may now rank it below other disks.
    }
    label.id = is_new ? random_id() : label.id;
    label.weight = is_new || is_reweighed ? room : label.weight;
    label.first_epoch = std::min(label.first_epoch, epoch);
    if (is_new || is_reweighed || was_away) {
      member->unbroken_epoch = epoch;
    }
  }
  report_changes(members);
  for (Member* member : members) {
    store_label(*member);
  }
}

void DiskSet::report_changes(const std::vector<Member*>& members) {
  std::set<std::uint64_t> earlier;
  for (const Member* member : members) {
    earlier.insert_range(member->stored_label.members);
  }
  const bool has_run = !earlier.empty();
  for (const Member* member : members) {
    if (earlier.erase(member->label.id) == 0 && has_run) {
      notices_.push_back(format_text("{} has joined the cache, or come back to it", member->folder));
    }
  }
  if (!earlier.empty()) {
    notices_.push_back(
        format_text("the cache lacks {} that it had at its last start. What lay there is fetched "
                    "again, and is no longer pinned",
                    count_of(earlier.size(), "disk")));
  }
  for (const std::string& notice : notices_) {
    log::warning("{}", notice);
  }
}

std::uint64_t DiskSet::next_epoch() const {
  std::uint64_t last = 0;
  for (const Member& member : disks_) {
    last = std::max(last, member.unbroken_epoch.load());
  }
  return last + 1;
}

/// If the disk refuses the label, the next round of maintenance tries again.
void DiskSet::store_label(Member& member) {
  DiskLabel label = member.label;
  label.unbroken_epoch = member.unbroken_epoch;
  label.members.clear();
  for (const Member& other : disks_) {
    if (other.state == State::active) {
      label.members.push_back(other.label.id);
    }
  }
  std::ranges::sort(label.members);
  if (label != member.stored_label && write_disk_label(member.folder, label)) {
    member.stored_label = std::move(label);
  }
}

void DiskSet::start_maintenance() {
  for (std::size_t disk = 0; disk < disks_.size(); ++disk) {
    if (disks_[disk].disk) {
      disks_[disk].disk->maintain(true);
      maintenance_.emplace_back(kDiskMaintenanceInterval, [this, disk] { maintain(disk); });
    }
  }
}

void DiskSet::maintain(std::size_t disk) {
  Member& member = disks_[disk];
  if (const Result<> present = member.disk->check_presence(); !present) {
    set_health(disk, present);
    return;
  }
  if (SteadyClock::now() >= member.next_probe.load() && (member.disk->take_fault() || member.has_problem)) {
    member.next_probe = SteadyClock::now() + kProbeInterval;
    set_health(disk, member.disk->probe());
  }
  if (member.state != State::failed) {
    store_label(member);
    member.disk->maintain(false);
  }
}

bool DiskSet::on_write_error(std::size_t disk, const Error& error) {
  Member& member = disks_[disk];
  const Instant now = SteadyClock::now();
  if (error.kind == ErrorKind::no_space) {
    member.next_probe = now + kProbeInterval;
    set_health(disk, std::unexpected(error));
  } else if (Instant due = member.next_probe;
             now >= due && member.next_probe.compare_exchange_strong(due, now + kProbeInterval)) {
    set_health(disk, member.disk->probe());
  }
  return member.state != State::active;
}

void DiskSet::set_health(std::size_t disk, const Result<>& health) {
  Member& member = disks_[disk];
  const bool is_full = failed_as(health, ErrorKind::no_space);
  const MutexLock lock(mutex_);
  // The last active disk stays so whatever happens to it, since there is no other to take its objects.
  const bool can_leave = std::ranges::any_of(
      disks_, [&](const Member& other) { return &other != &member && other.state == State::active; });
  const State unhealthy = is_full ? State::full : State::failed;
  const State state = health || !can_leave ? State::active : unhealthy;
  if (state == State::active && member.state != State::active) {
    member.unbroken_epoch = next_epoch();
  }
  member.state = state;
  member.has_problem = !health;
  const std::string problem = health ? "" : health.error().message;
  if (std::exchange(problems_[disk], problem) == problem) {
    return;
  }
  if (health) {
    log::info("the cache folder {} takes objects again", member.folder);
  } else {
    log::warning("the cache folder {} {} ({}){}", member.folder, is_full ? "is full" : "has failed", problem,
                 can_leave ? ", so the other disks take its share" : "");
  }
}

}  // namespace feedline
