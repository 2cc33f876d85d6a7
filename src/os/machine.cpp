#include "os/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/thread_group.h"
#include "base/units.h"
#include "os/fd.h"

namespace feedline {
namespace {

/// The columns of a `cpu` line of /proc/stat, after its name.
enum Column : std::uint8_t { user = 1, nice, system, idle, iowait, irq, softirq, steal };

/// The column of a block device's `stat` that counts its busy milliseconds.
constexpr std::size_t kBusyColumn = 9;

std::vector<std::string_view> words_of(std::string_view line) {
  std::vector<std::string_view> words = split(line, ' ');
  std::erase(words, "");
  return words;
}

std::uint64_t number_at(const std::vector<std::string_view>& words, std::size_t column) {
  return column < words.size() ? parse_number<std::uint64_t>(words[column]).value_or(0) : 0;
}

void add_processors(MachineTimes& times) {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof(allowed), &allowed);
  const std::string text = read_file("/proc/stat", kMiB).value_or("");
  for (const std::string_view line : split(text, '\n')) {
    const auto words = line.starts_with("cpu") ? words_of(line) : std::vector<std::string_view>();
    const auto number = words.empty() ? std::nullopt : parse_number<unsigned>(words.front().substr(3));
    if (!number || !CPU_ISSET(*number, &allowed)) {
      continue;
    }
    for (const Column column : {user, system, irq, softirq, steal}) {
      times.busy_ticks += number_at(words, column);
    }
    for (std::size_t column = user; column <= steal; ++column) {
      times.all_ticks += number_at(words, column);
    }
  }
}

void add_quota_of(const std::string& group, MachineTimes& times) {
  const std::string text = read_file(group + "/cpu.stat", kMiB).value_or("");
  const auto counter = [&](std::string_view name) {
    const std::vector<std::string_view> lines = split(text, '\n');
    const auto line = std::ranges::find_if(lines, [&](auto one) { return one.starts_with(name); });
    return line == lines.end() ? 0 : number_at(words_of(*line), 1);
  };
  if (const std::uint64_t exhausted = counter("nr_throttled "); exhausted > times.exhausted_periods) {
    times.exhausted_periods = exhausted;
    times.quota_periods = counter("nr_periods ");
  }
}

/// The folders of this process's control group and of its ancestors, for one controller.
std::vector<std::string> control_groups(std::string_view controller) {
  std::vector<std::string> groups;
  const std::string text = read_file("/proc/self/cgroup", kMiB).value_or("");
  // Each line is ID:CONTROLLERS:PATH, and that of version 2 names no controllers.
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3 ||
        !(fields[1].empty() || std::ranges::contains(split(fields[1], ','), controller))) {
      continue;
    }
    std::string group = fields[1].empty() ? "/sys/fs/cgroup" : format_text("/sys/fs/cgroup/{}", controller);
    for (const std::string_view name : split(line.substr(fields[0].size() + fields[1].size() + 2), '/')) {
      groups.push_back(group.append("/").append(name));
    }
  }
  return groups;
}

/// One of the numbers in a control group's file. It is 0 if there is none, which is how "no limit" reads.
std::uint64_t number_in(const std::string& path, std::size_t column = 0) {
  return number_at(words_of(trim(read_file(path, kKiB).value_or(""))), column);
}

unsigned cores_within_quota(unsigned cores) {
  for (const std::string& group : control_groups("cpu")) {
    const std::uint64_t quota = number_in(group + "/cpu.max") + number_in(group + "/cpu.cfs_quota_us");
    const std::uint64_t period = number_in(group + "/cpu.max", 1) + number_in(group + "/cpu.cfs_period_us");
    if (quota > 0 && period > 0) {
      cores = static_cast<unsigned>(std::min<std::uint64_t>(cores, divide_up(quota, period)));
    }
  }
  return cores;
}

std::uint64_t memory_within_limit(std::uint64_t bytes) {
  for (const std::string& group : control_groups("memory")) {
    for (const char* name : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
      const std::uint64_t limit = number_in(group + name);
      bytes = limit > 0 ? std::min(bytes, limit) : bytes;
    }
  }
  return bytes;
}

Duration disk_busy(const std::string& folder) {
  struct stat status{};
  ::stat(folder.c_str(), &status);
  const std::string path =
      format_text("/sys/dev/block/{}:{}/stat", major(status.st_dev), minor(status.st_dev));
  return std::chrono::milliseconds(number_at(words_of(read_file(path, kMiB).value_or("")), kBusyColumn));
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

MachineSize read_machine_size() {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  return {.cores = cores_within_quota(usable_cores()),
          .memory_bytes = memory_within_limit(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)),
          .max_descriptors = descriptors.rlim_cur};
}

Duration runnable_time_of_this_thread() {
  // The first number of `schedstat` would be the running time too, but only as of the last tick.
  timespec running{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &running);
  return std::chrono::seconds(running.tv_sec) + Duration(running.tv_nsec) +
         Duration(number_in("/proc/thread-self/schedstat", 1));
}

MachineTimes read_machine_times(const std::string& folder) {
  timespec own{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
  MachineTimes times{.own_processor_time = std::chrono::seconds(own.tv_sec) + Duration(own.tv_nsec),
                     .disk_busy = disk_busy(folder)};
  add_processors(times);
  for (const std::string& group : control_groups("cpu")) {
    add_quota_of(group, times);
  }
  return times;
}

}  // namespace feedline
