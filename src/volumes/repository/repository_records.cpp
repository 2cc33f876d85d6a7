#include "volumes/repository/repository_records.h"

#include "base/dates.h"
#include "base/lenient_json.h"

namespace feedline::volume {
namespace {

constexpr std::size_t kBuildDigits = 16;
constexpr int kHexadecimal = 16;

/// An interrupted build can be resumed within this time.
constexpr Duration kHoldLifetime = std::chrono::days(7);

}  // namespace

std::string encode_version(const VersionRecord& version) {
  const Json record{{"format", kFormat},
                    {"build", name_of(version.build)},
                    {"index_sha256", version.index_digest},
                    {"index_bytes", version.index_bytes},
                    {"source", version.source},
                    {"fingerprint", name_of(version.fingerprint)},
                    {"files", version.files},
                    {"bytes", version.bytes},
                    {"created", format_date(version.created, DateForm::iso)},
                    {"command", name_of(version.command)}};
  return record.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Result<VersionRecord> decode_version(std::string_view text) {
  const Json record = parse_json(text);
  const auto number = [&](const char* name) { return parse_number<std::uint64_t>(text_of(record, name)); };
  if (number("format") > kFormat) {
    return fail(ErrorKind::failed, "it has the format {}, and this release reads only {}. Upgrade Feedline",
                *number("format"), kFormat);
  }
  const VersionRecord version{.build = parse_build_id(text_of(record, "build")).value_or(0),
                              .index_digest = text_of(record, "index_sha256"),
                              .index_bytes = number("index_bytes").value_or(0),
                              .source = text_of(record, "source"),
                              .fingerprint = parse_build_id(text_of(record, "fingerprint")).value_or(0),
                              .files = number("files").value_or(0),
                              .bytes = number("bytes").value_or(0),
                              .created = parse_date(text_of(record, "created"), DateForm::iso).value_or({}),
                              .command = parse_build_id(text_of(record, "command")).value_or(0)};
  if (number("format") != kFormat || version.build == 0 || version.index_digest.empty() ||
      version.index_bytes == 0) {
    return fail(ErrorKind::failed, "its record is damaged");
  }
  return VersionRecord(version);
}

std::string BuildHold::name() const {
  return format_text("{}-{}-{}", name_of(build), name_of(base), format_date(since, DateForm::compact));
}

bool BuildHold::has_expired() const {
  return WallClock::now() - since > kHoldLifetime;
}

std::optional<BuildHold> parse_hold(std::string_view name) {
  const std::vector<std::string_view> parts = split(name, '-');
  if (parts.size() != 3) {
    return std::nullopt;
  }
  const BuildHold hold{.build = parse_build_id(parts[0]).value_or(0),
                       .base = parse_build_id(parts[1]).value_or(0),
                       .since = parse_date(parts[2], DateForm::compact).value_or({})};
  return hold.name() == name ? std::optional(hold) : std::nullopt;
}

std::optional<BuildId> parse_build_id(std::string_view text) {
  return text.size() < kBuildDigits
             ? std::nullopt
             : parse_number<BuildId>(text.substr(text.size() - kBuildDigits), kHexadecimal);
}

}  // namespace feedline::volume
