#include "frontends/snapshotter/snapshot_record.h"

#include "volumes/types/volume_fields.h"

// NOLINTBEGIN(misc-use-internal-linkage)
namespace feedline::image {
FL_FIELDS(LocalLayer, folder, chain_id, version)
}

namespace feedline::snapshotter {

FL_FIELDS(SnapshotRecord, name, parent, kind, created, updated, labels, layer)
// NOLINTEND(misc-use-internal-linkage)

namespace {

using SnapshotFile = std::variant<SnapshotRecord>;
constexpr std::array<std::string_view, 1> kSnapshotFormats{"snapshot"};

/// Consumes a quoted word, or else everything up to one of `ends`.
std::string take_word(std::string_view& rest, std::string_view ends) {
  const bool is_quoted = rest.starts_with('"');
  std::string word;
  std::size_t at = is_quoted ? 1 : 0;
  for (; at < rest.size() && !(is_quoted ? rest[at] == '"' : ends.contains(rest[at])); ++at) {
    at += is_quoted && rest[at] == '\\' && at + 1 < rest.size() ? 1 : 0;
    word += rest[at];
  }
  rest.remove_prefix(std::min(at + (is_quoted ? 1 : 0), rest.size()));
  return word;
}

std::optional<std::string> take_field(std::string_view& rest, const SnapshotRecord& snapshot) {
  const std::string field = take_word(rest, ".=!~,");
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    const auto label = snapshot.labels.find(take_word(rest, "=!~,"));
    return field == "labels" && label != snapshot.labels.end() ? std::optional(label->second) : std::nullopt;
  }
  if (field == "kind") {
    constexpr std::array kKinds{"unknown", "view", "active", "committed"};
    return kKinds.at(std::to_underlying(snapshot.kind) % kKinds.size());
  }
  return field == "name" || field == "parent"
             ? std::optional(field == "name" ? snapshot.name : snapshot.parent)
             : std::nullopt;
}

}  // namespace

std::string encode_snapshot(const SnapshotRecord& snapshot) {
  return encode_named(SnapshotFile(snapshot), kSnapshotFormats);
}

Result<SnapshotRecord> decode_snapshot(std::string_view bytes) {
  return std::get<SnapshotRecord>(FL_TRY(decode_named<SnapshotFile>(bytes, kSnapshotFormats)));
}

Result<bool> matches(const SnapshotRecord& snapshot, std::string_view filter) {
  bool all_match = true;
  for (std::string_view rest = filter; !rest.empty(); rest.remove_prefix(rest.empty() ? 0 : 1)) {
    const std::optional<std::string> value = take_field(rest, snapshot);
    const bool is_equality = rest.starts_with("==");
    bool is_match = value.has_value();
    if (is_equality || rest.starts_with("!=")) {
      rest.remove_prefix(2);
      is_match = (value == take_word(rest, ",")) == is_equality;
    }
    if (!rest.empty() && !rest.starts_with(',')) {
      return fail(ErrorKind::usage, "the filter {} has more than == and !=", printable(filter));
    }
    all_match = all_match && is_match;
  }
  return all_match;
}

}  // namespace feedline::snapshotter
