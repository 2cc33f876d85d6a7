#include "app/commands/doctor.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "control/daemon_client.h"
#include "frontends/erofs/erofs_mount.h"
#include "frontends/fuse/kernel/kernel_connection.h"
#include "frontends/fuse/kernel/kernel_messages.h"
#include "frontends/fuse/kernel/mount_point.h"

namespace feedline {
namespace {

/// Enough for a few mounts with hundreds of requests in flight.
constexpr rlim_t kEnoughDescriptors = 4096;
constexpr std::uint64_t kEnoughDisk = kGiB;
constexpr long kFuseMagic = 0x65735546;

DoctorFinding ok_or_note(bool fine, std::string subject, std::string if_fine, std::string if_not) {
  return {fine ? Severity::ok : Severity::note, std::move(subject),
          fine ? std::move(if_fine) : std::move(if_not)};
}

/// Mounts an empty folder for a moment, and returns the kernel's INIT request, which lists its features.
Result<std::string> try_mount(const DaemonHome& home) {
  const std::string folder = format_text("{}/doctor.{}", home.state, ::getpid());
  FL_TRY(make_private_folder(folder));
  Result<std::string> init = fuse::mount(folder, "doctor", {}).and_then([&](Fd device) {
    Result<std::string> request =
        fuse::KernelConnection::open(std::move(device)).transform([](const auto& open) {
          return open->init();
        });
    return fuse::unmount(folder, fuse::WhenBusy::detach).and_then([&] { return request; });
  });
  ::rmdir(folder.c_str());
  return init;
}

bool has_sys_admin() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN)) != 0;
}

void check_fuse(const DaemonHome& home, std::vector<DoctorFinding>& findings) {
  const Result<std::string> init = try_mount(home);
  if (!init) {
    findings.push_back({Severity::problem, "FUSE", init.error().message});
    return;
  }
  findings.push_back({Severity::ok, "FUSE", "mounting works"});
  findings.push_back(ok_or_note(
      fuse::can_pass_through(*init) && has_sys_admin(), "passthrough",
      "the kernel reads large cached files by itself",
      fuse::can_pass_through(*init)
          ? "large cached files are read through Feedline, which is slower. Run it as root for more"
          : "large cached files are read through Feedline, which is slower. Linux 6.9 has more"));
}

DoctorFinding check_cache_disk(const std::string& folder, std::uint64_t size) {
  const Result<Fd> file =
      make_private_folder(folder).and_then([&] { return open_file(folder + "/doctor", O_RDWR | O_CREAT); });
  ::unlink((folder + "/doctor").c_str());
  struct statfs disk{};
  if (!file || ::fstatfs(file->get(), &disk) != 0) {
    return {Severity::problem, "cache",
            format_text("{}. Choose another --cache-dir",
                        file ? folder + " cannot be measured" : file.error().message)};
  }
  const std::uint64_t free = disk.f_bavail * disk.f_bsize;
  const std::string room = format_text("{} has {} free", folder, format_size(free));
  const std::map<decltype(disk.f_type), std::string> drawbacks = {
      {NFS_SUPER_MAGIC, "is on the network"},
      {kFuseMagic, "is on FUSE"},
      {TMPFS_MAGIC, "is in memory"},
      {OVERLAYFS_SUPER_MAGIC, "is on an overlay, which rules out passthrough"}};
  if (drawbacks.contains(disk.f_type)) {
    return {Severity::note, "cache",
            format_text("{}, but {}. Set --cache-dir to a local disk", room, drawbacks.at(disk.f_type))};
  }
  if (::fallocate(file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1) != 0) {
    return {Severity::note, "cache", room + ", but cannot free a part of a file. Prefer ext4 or XFS"};
  }
  return ok_or_note(free >= std::min(kEnoughDisk, size > 0 ? size : kEnoughDisk), "cache", room,
                    room + ", so little will stay cached. Make room, or choose another --cache-dir");
}

/// The folders of a running worker count, since the settings may have changed since its start.
std::vector<DoctorFinding> check_cache(const CacheStatus& cache, const Settings& settings) {
  std::vector<CacheDiskStatus> disks = cache.disks;
  if (disks.empty()) {
    for (const std::string& folder : cache.folder.empty() ? settings.cache_dirs : std::vector{cache.folder}) {
      disks.push_back({.folder = folder});
    }
  }
  std::vector<DoctorFinding> findings;
  findings.reserve(disks.size());
  for (const CacheDiskStatus& disk : disks) {
    findings.push_back(disk.problem.empty()
                           ? check_cache_disk(disk.folder, settings.cache_size / disks.size())
                           : DoctorFinding{Severity::problem, "cache",
                                           format_text("{} takes no more: {}", disk.folder, disk.problem)});
  }
  for (const std::string& notice : cache.notices) {
    findings.push_back({Severity::note, "cache", notice});
  }
  return findings;
}

}  // namespace

std::vector<DoctorFinding> check_machine(const DaemonHome& home, const Environment& environment) {
  std::vector<DoctorFinding> findings;
  check_fuse(home, findings);
  const Result<> has_erofs = erofs::check_support();
  findings.push_back(ok_or_note(has_erofs.has_value(), "EROFS",
                                "the kernel reads preloaded volumes and images by itself",
                                "volumes are read through FUSE, and images can't be preloaded: " +
                                    has_erofs.error_or(Error()).message));

  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  findings.push_back(ok_or_note(limit.rlim_max >= kEnoughDescriptors, "open files",
                                format_text("the limit is {}", limit.rlim_max),
                                format_text("the limit of {} slows fetching. Raise `ulimit -Hn` to {}",
                                            limit.rlim_max, kEnoughDescriptors)));

  const Result<DaemonStatus> status = daemon_status(home, never_cancel);
  if (status) {
    findings.push_back(status->problem.empty()
                           ? DoctorFinding{Severity::ok, "daemon", "it runs, and logs to " + home.log()}
                           : DoctorFinding{Severity::problem, "daemon", status->problem});
  }
  if (const Result<Settings> settings = load_settings({}, environment, home)) {
    findings.append_range(check_cache(status ? status->cache : CacheStatus(), *settings));
  } else {
    findings.push_back({Severity::problem, "settings", settings.error().message});
  }
  return findings;
}

Result<> print_findings(const std::vector<DoctorFinding>& findings) {
  constexpr std::array kWords{"ok", "note", "PROBLEM"};
  for (const DoctorFinding& finding : findings) {
    fmt::print("{:<8} {:<12} {}\n", kWords.at(std::to_underlying(finding.severity)), finding.subject,
               finding.text);
  }
  const auto problems = std::ranges::count(findings, Severity::problem, &DoctorFinding::severity);
  return problems > 0 ? fail(ErrorKind::failed, "found {}", count_of(problems, "problem")) : Result<>();
}

}  // namespace feedline
