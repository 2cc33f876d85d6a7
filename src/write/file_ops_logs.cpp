// The part of FileOps that commits logs which stay open.
//
// A log is useful at any length, while half a checkpoint is worse than none. Both may be written from start
// to end, so a file counts as a log only if it consists of lines of text, or is named as an event log. Even
// then it replaces an earlier version only if its name suits a log.

#include "write/file_ops.h"

namespace feedline::writing {
namespace {

/// A longer line is no log's.
constexpr std::uint64_t kSampledBytes = 16 * kKiB;

/// These are text, and are of no use before their last line.
constexpr auto kDocumentExtensions = std::to_array<std::string_view>(
    {".html", ".ipynb", ".json", ".pbtxt", ".sql", ".svg", ".xml", ".yaml", ".yml"});

}  // namespace

std::vector<InodeId> FileOps::logs_to_commit(Duration age) {
  std::vector<InodeId> logs;
  std::vector<std::pair<InodeId, std::uint64_t>> others;
  {
    const StateLock lock(mutex_);
    for (const OverlayFile& file : overlay_.files()) {
      if (!may_be_log(file) || SteadyClock::now() - file.first_write < age) {
        continue;
      }
      if (has_name_of_event_log(file.path)) {
        logs.push_back(file.inode);
      } else {
        others.emplace_back(file.inode, file.content.size());
      }
    }
  }
  for (const auto& [inode, size] : others) {
    if (ends_in_lines_of_text(inode, size)) {
      logs.push_back(inode);
    }
  }
  return logs;
}

void FileOps::commit_log(InodeId inode) {
  const StateLock lock(mutex_);
  const LockedFile locked = open_files_.lock_file(inode);
  const FilePtr& file = locked.file;
  if (file && may_be_log(*file) && open_files_.sync_staging_file(locked) && may_be_log(*file)) {
    open_files_.commit_for_writers(*file);
    queue_.add_put(file, {.ordering = Ordering::unordered, .is_urgent = true})->upload =
        std::move(file->upload);
    std::ignore = journal_.save();
  }
}

/// All that can be told without reading the file. One that has an unsent commit can wait, as in an outage.
bool FileOps::may_be_log(const OverlayFile& file) const {
  if (file.handles.empty() || !file.is_dirty() || file.path.empty() || !file.changes.empty() ||
      !file.may_be_committed()) {
    return false;
  }
  const WriteLayer& layer = file.content.layers.back();
  const bool is_appended = !layer.extents.empty() && !file.has_written_in_place &&
                           layer.lower_limit + layer.written_bytes() == layer.size;
  if (!is_appended || has_name_of_log(file.path)) {
    return is_appended;
  }
  const std::string name = lower_case(name_of_path(file.path));
  const bool is_document = std::ranges::any_of(
      kDocumentExtensions, [&](std::string_view extension) { return name.ends_with(extension); });
  return !is_document && temporary_part_of(file.path, overlay_.root_prefix()).empty() &&
         (name.ends_with(".txt") || !replaces_earlier_bytes(*overlay_.find_entry(file.path)));
}

bool FileOps::ends_in_lines_of_text(InodeId inode, std::uint64_t size) {
  // Tabs, line ends, backspaces and colours are the control characters of a terminal's output.
  const auto is_binary = [](unsigned char byte) {
    return byte < ' ' && !std::string_view("\a\b\t\n\f\r\x1b").contains(static_cast<char>(byte));
  };
  std::string text(std::min(size, kSampledBytes), '\0');
  const Result<std::uint64_t> count = read(inode, size - text.size(), text, cancel_after(1s));
  return count == text.size() && text.find_first_of("\n\r") != std::string::npos &&
         std::ranges::none_of(text, is_binary);
}

}  // namespace feedline::writing
