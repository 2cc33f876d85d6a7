#include "metadata/folder_attributes.h"

namespace feedline {
namespace {

constexpr std::string_view kHeading = "feedline attributes 1";
constexpr std::string_view kNone = "-";

/// The object may be replaced between the stat and the read, which is then retried.
constexpr int kMaxReads = 8;

Result<std::string> read_whole(Source& source, const ObjectInfo& object, const Cancel& cancel) {
  if (object.size > kMaxAttributesBytes) {
    return fail(ErrorKind::too_large, "it is larger than the limit of {}", format_size(kMaxAttributesBytes));
  }
  std::string text;
  if (object.size > 0) {
    FL_TRY(source.read(
        {.key = object.key, .version = object.version, .size = object.size, .length = object.size},
        append_to(text), cancel));
  }
  return text;
}

}  // namespace

bool needs_stored_attributes(EntryKind kind, std::uint16_t mode) {
  const std::uint16_t usual = kind == EntryKind::folder ? kDefaultFolderMode : kRegularFileMode;
  return (mode & kTimeGiven) != 0 ||
         (kind != EntryKind::link && (mode & kModeGiven) != 0 && (mode & kPermissionBits) != usual);
}

std::string format_attributes(const FolderAttributes& attributes) {
  std::string text = format_text("{}\n", kHeading);
  for (const auto& [name, entry] : attributes) {
    const auto if_given = [&](std::uint16_t flag, const std::string& value) {
      return (entry.mode & flag) != 0 ? value : std::string(kNone);
    };
    text += format_text("{} {} {} {}\n", percent_encode(name),
                        if_given(kModeGiven, format_text("{:o}", entry.mode & kPermissionBits)),
                        if_given(kTimeGiven, std::to_string(entry.modified.time_since_epoch().count())),
                        percent_encode(entry.version));
  }
  return text;
}

FolderAttributes parse_attributes(std::string_view text) {
  FolderAttributes attributes;
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> fields = split(trim(line, "\r"), ' ');
    if (fields.size() < 3 || trim(line) == kHeading) {
      continue;
    }
    const auto mode = parse_number<std::uint16_t>(fields[1], 8);
    const auto time = parse_number<std::int64_t>(fields[2]);
    if (mode || time) {
      attributes[form_decode(fields[0])] = {
          .version = fields.size() > 3 ? form_decode(fields[3]) : "",
          .mode = static_cast<std::uint16_t>((mode ? (*mode & kPermissionBits) | kModeGiven : 0) |
                                             (time ? kTimeGiven : 0)),
          .modified = WallTime(std::clamp(Duration(time.value_or(0)), -2 * kForever, 2 * kForever))};
    }
  }
  return attributes;
}

void apply_attributes(const FolderAttributes& attributes, ListingEntry& entry) {
  const auto line = attributes.find(entry.name);
  if (line != attributes.end() && line->second.version == entry.version) {
    entry.mode = line->second.mode;
    entry.modified = (entry.mode & kTimeGiven) != 0 ? line->second.modified : entry.modified;
  }
  if (entry.kind == EntryKind::file && (entry.mode & kModeGiven) == 0) {
    entry.mode |= kModeGiven | kRegularFileMode;
  }
}

Result<StoredAttributes> read_attributes(Source& source, const std::string& prefix,
                                         std::optional<ObjectInfo> listed, const Cancel& cancel) {
  for (int reads = 1;; ++reads) {
    const Result<ObjectInfo> object =
        listed ? *std::exchange(listed, {}) : source.stat(prefix + std::string(kAttributesName), cancel);
    if (failed_as(object, ErrorKind::not_found)) {
      return StoredAttributes();
    }
    const Result<std::string> text = read_whole(source, FL_TRY(object), cancel);
    if (!failed_as(text, ErrorKind::stale) || reads == kMaxReads) {
      return StoredAttributes{.attributes = parse_attributes(FL_TRY(text)), .version = object->version};
    }
  }
}

}  // namespace feedline
