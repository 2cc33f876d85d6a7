#include "metadata/folder_attributes.h"

namespace feedline {
namespace {

constexpr std::string_view kHeading = "feedline attributes 1";
constexpr std::string_view kNone = "-";

/// The object may be replaced between the stat and the read, which is then retried.
constexpr int kMaxReads = 8;

/// A line has the name, the mode, the time, the version, the user, the group and the time of change.
constexpr std::size_t kFieldsPerLine = 7;

std::string text_of_id(std::uint32_t id) {
  return id == Owner::kUnset ? std::string(kNone) : std::to_string(id);
}

WallTime time_of(std::optional<std::int64_t> nanoseconds) {
  return WallTime(std::clamp(Duration(nanoseconds.value_or(0)), -2 * kForever, 2 * kForever));
}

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

bool needs_stored_attributes(const ListingEntry& entry) {
  const std::uint16_t usual = entry.kind == EntryKind::folder ? kDefaultFolderMode : kRegularFileMode;
  const bool has_unusual_mode = entry.kind != EntryKind::link && (entry.mode & kModeGiven) != 0 &&
                                (entry.mode & kPermissionBits) != usual;
  return has_unusual_mode || (entry.mode & kTimeGiven) != 0 || entry.owner != Owner();
}

std::string format_attributes(const FolderAttributes& attributes) {
  std::string text = format_text("{}\n", kHeading);
  for (const auto& [name, entry] : attributes) {
    const auto if_given = [&](std::uint16_t flag, const std::string& value) {
      return (entry.mode & flag) != 0 ? value : std::string(kNone);
    };
    text += format_text("{} {} {} {} {} {} {}\n", percent_encode(name),
                        if_given(kModeGiven, format_text("{:o}", entry.mode & kPermissionBits)),
                        if_given(kTimeGiven, std::to_string(entry.modified.time_since_epoch().count())),
                        percent_encode(entry.version), text_of_id(entry.owner.user),
                        text_of_id(entry.owner.group), entry.changed.time_since_epoch().count());
  }
  return text;
}

FolderAttributes parse_attributes(std::string_view text) {
  FolderAttributes attributes;
  for (const std::string_view line : split(text, '\n')) {
    std::vector<std::string_view> fields = split(trim(line, "\r"), ' ');
    if (fields.size() < 3 || trim(line) == kHeading) {
      continue;
    }
    fields.resize(kFieldsPerLine);
    const auto mode = parse_number<std::uint16_t>(fields[1], 8);
    const auto time = parse_number<std::int64_t>(fields[2]);
    const Owner owner{.user = parse_number<std::uint32_t>(fields[4]).value_or(Owner::kUnset),
                      .group = parse_number<std::uint32_t>(fields[5]).value_or(Owner::kUnset)};
    if (mode || time || owner != Owner()) {
      attributes[form_decode(fields[0])] = {
          .version = form_decode(fields[3]),
          .mode = static_cast<std::uint16_t>((mode ? (*mode & kPermissionBits) | kModeGiven : 0) |
                                             (time ? kTimeGiven : 0)),
          .modified = time_of(time),
          .owner = owner,
          .changed = time_of(parse_number<std::int64_t>(fields[6]))};
    }
  }
  return attributes;
}

void apply_attributes(const FolderAttributes& attributes, ListingEntry& entry) {
  const auto line = attributes.find(entry.name);
  if (line != attributes.end() && line->second.version == entry.version) {
    entry.mode = line->second.mode;
    entry.modified = (entry.mode & kTimeGiven) != 0 ? line->second.modified : entry.modified;
    entry.owner = line->second.owner;
    entry.changed = line->second.changed;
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
