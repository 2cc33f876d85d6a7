#include "prefetch/replay/recording_store.h"

#include <filesystem>
#include <ranges>
#include <unordered_set>

#include "base/fiber.h"
#include "base/units.h"

namespace feedline::replay {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kNameDigits = 32;

/// More than the most steps take with paths of an ordinary length.
constexpr std::uint64_t kMaxFileBytes = 8 * kMiB;

}  // namespace

RecordingKey RecordingKey::of(const SourceIdentity& identity, std::string_view folder) {
  const std::string subject =
      format_text("{1}{0}{2}{0}{3}", '\0', identity.origin, identity.principal, folder);
  return {.origin = identity.origin, .name = to_hex(sha256(subject)).substr(0, kNameDigits)};
}

RecordingStore::RecordingStore(std::string folder, std::uint64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes) {
  keep_within_limits();
}

Recordings RecordingStore::load(const std::string& name) {
  const BlockingCall blocking;
  return decode(read_file(path_of(name), kMaxFileBytes).value_or(""));
}

bool RecordingStore::add(const std::string& name, Recordings added) {
  const MutexLock lock(change_mutex_);
  Recordings recordings = load(name);
  bool has_changed = false;
  for (Recording& recording : added | std::views::reverse) {
    has_changed = add_recording(recordings, std::move(recording)) || has_changed;
  }
  if (!has_changed || path_of(name).empty()) {
    return false;
  }
  std::string bytes = encode(recordings);
  for (; bytes.size() > std::min(kMaxFileBytes, max_bytes_) && !recordings.empty();
       bytes = encode(recordings)) {
    recordings.pop_back();
  }
  const BlockingCall blocking;
  const Result<> stored = make_private_folder(folder_).and_then(
      [&] { return replace_file(path_of(name), bytes, Durability::process_crash); });
  keep_within_limits();
  return stored.has_value();
}

Recordings RecordingStore::load_shared(const RecordingKey& key, const Cancel& cancel) {
  for (const std::string& encoded :
       peers_ != nullptr ? peers_->get(key, cancel) : std::vector<std::string>()) {
    add(key.name, decode(encoded));
  }
  return load(key.name);
}

void RecordingStore::share(const RecordingKey& key, const Cancel& cancel) {
  if (peers_ != nullptr) {
    peers_->put(key, encode(load(key.name)), cancel);
  }
}

std::string RecordingStore::path_of(const std::string& name) const {
  const bool is_valid =
      name.size() == kNameDigits && name.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_valid ? folder_ + '/' + name : "";
}

void RecordingStore::keep_within_limits() {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, std::string>> files;
  for (auto file = fs::directory_iterator(folder_, ignored); file != fs::directory_iterator();
       file.increment(ignored)) {
    files.emplace_back(file->last_write_time(ignored), file->path());
  }
  std::ranges::sort(files, std::greater());
  std::uint64_t total = 0;
  for (std::size_t kept = 0; const std::string& path : files | std::views::values) {
    if (const std::uint64_t bytes = disk_bytes_of(path); kept < kMaxFiles && total + bytes <= max_bytes_) {
      total += bytes;
      ++kept;
    } else {
      fs::remove(path, ignored);
    }
  }
  disk_bytes_ = total;
}

std::vector<std::string> files_read_in(const Recordings& recordings) {
  std::vector<std::string> files;
  std::unordered_set<std::string_view> seen;
  for (const Recording& recording : recordings) {
    for (const Step& step : recording.steps) {
      if (step.kind == StepKind::read && seen.insert(step.path).second) {
        files.push_back(step.path);
      }
    }
  }
  return files;
}

}  // namespace feedline::replay
