#include "write/order/file_run.h"

#include <ranges>

#include "base/packing.h"
#include "crypto/hash.h"
#include "write/order/file_names.h"

namespace feedline::writing {
namespace {

/// A file is compared with this many before it, and with the tail after it.
constexpr std::size_t kComparedFiles = 16;

/// Folders are written one after the other, so the levels of old ones can be forgotten.
constexpr std::size_t kMaxRememberedPrefixes = 10'000;

/// "a/x.tar.gz" gives "a/x".
std::string_view stem_of(std::string_view path) {
  return path.substr(0, path.find('.', parent_prefix(path).size() + 1));
}

std::string_view extension_of(std::string_view path) {
  return stem_of(path) == path ? "" : path.substr(path.rfind('.'));
}

}  // namespace

std::vector<FileRun::Classified> FileRun::add(const Change& put, bool overwrites) {
  first_serial_ = first_serial_ == 0 ? put.serial : first_serial_;
  files_.push_back(
      {.serial = put.serial,
       .path = put.path,
       .pattern = put.pattern,
       .form = hash64(pack(pattern_of(extension_of(put.path), put.bytes() == 0), put.is_renamed, overwrites)),
       .is_link = put.file->kind == EntryKind::link});
  std::vector<Classified> classified;
  for (++length_; length_ >= kMinLength && classified_ + kTailLength < files_.size(); ++classified_) {
    File& file = files_[classified_];
    file.level = level_of(classified_);
    classified.push_back({.serial = file.serial, .level = file.level});
    if (highest_levels_.size() > kMaxRememberedPrefixes) {
      std::erase_if(highest_levels_,
                    [&](const auto& folder) { return !file.path.starts_with(folder.first); });
    }
    for (const std::string_view prefix :
         file.level > 0 ? prefixes_above(file.path) : std::vector<std::string_view>()) {
      std::uint8_t& highest = highest_levels_[std::string(prefix)];
      highest = std::max(highest, file.level);
    }
  }
  for (; classified_ > kComparedFiles; --classified_) {
    files_.pop_front();
  }
  return classified;
}

void FileRun::withdraw(std::uint64_t serial) {
  const auto file = std::ranges::find(files_ | std::views::drop(classified_), serial, &File::serial);
  if (file != files_.end()) {
    files_.erase(file);
    --length_;
  }
}

std::uint8_t FileRun::level_of(std::size_t index) const {
  const File& file = files_[index];
  int level = 0;
  // "x.done" may stand for "x.bin" alone.
  for (const File& earlier : files_ | std::views::take(index)) {
    level = stem_of(earlier.path) == stem_of(file.path) ? std::max(level, earlier.level + 1) : level;
  }
  if (may_be_marker(index)) {
    const auto highest = highest_levels_.find(scope_of_marker(file.path));
    level = std::max(level, 1 + (highest == highest_levels_.end() ? 0 : highest->second));
  }
  return static_cast<std::uint8_t>(std::min<int>(level, kMaxLevel));
}

bool FileRun::may_be_marker(std::size_t index) const {
  const File& file = files_[index];
  const std::string_view folder = parent_prefix(file.path);
  const auto is_in_folder = [&](const File& other) { return parent_prefix(other.path) == folder; };
  const bool ends_folder = std::ranges::none_of(
      files_ | std::views::drop(index + 1) | std::views::take(kTailLength), is_in_folder);
  const bool follows_subfolder =
      index > 0 && files_[index - 1].path.starts_with(folder) && !is_in_folder(files_[index - 1]);
  return file.is_link || ends_folder || follows_subfolder || may_have_name_of_marker(file.path) ||
         is_odd_one_out(index, &File::pattern) || is_odd_one_out(index, &File::form);
}

/// Whether the file has the feature in common with none around it, while most of those have it in common with
/// some other.
bool FileRun::is_odd_one_out(std::size_t index, std::uint64_t File::* feature) const {
  const std::size_t first = index - std::min(index, kComparedFiles);
  const auto around = files_ | std::views::take(index + 1 + kTailLength) | std::views::drop(first);
  const auto is_alone = [&](const File& file) {
    return std::ranges::count(around, file.*feature, feature) == 1;
  };
  return is_alone(files_[index]) && 2 * std::ranges::count_if(around, is_alone) < std::ranges::ssize(around);
}

}  // namespace feedline::writing
