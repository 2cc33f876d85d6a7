#include "os/machine.h"

#include <sched.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <climits>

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

/// Each line is ID:CONTROLLERS:PATH, and that of version 2 names no controllers.
void add_quota(MachineTimes& times) {
  const std::string text = read_file("/proc/self/cgroup", kMiB).value_or("");
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3 || !(fields[1].empty() || std::ranges::contains(split(fields[1], ','), "cpu"))) {
      continue;
    }
    std::string group = fields[1].empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    for (const std::string_view name : split(line.substr(fields[0].size() + fields[1].size() + 2), '/')) {
      add_quota_of(group.append("/").append(name), times);
    }
  }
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

MachineTimes read_machine_times(const std::string& folder) {
  timespec own{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
  MachineTimes times{.own_processor_time = std::chrono::seconds(own.tv_sec) + Duration(own.tv_nsec),
                     .disk_busy = disk_busy(folder)};
  add_processors(times);
  add_quota(times);
  return times;
}

}  // namespace feedline
