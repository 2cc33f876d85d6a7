#include "frontends/fuse/hint_requests.h"

#include "base/packing.h"

namespace feedline::fuse {
namespace {

/// No store has longer keys.
constexpr std::size_t kMaxHintedPathBytes = 1024;

/// A range that ends before this can't overflow.
constexpr std::uint64_t kMaxHintedOffset = UINT64_MAX / 4;

Result<std::vector<HintedRead>> parse_hinted_reads(std::string_view bytes, std::size_t count) {
  std::vector<HintedRead> reads;
  while (reads.size() < count) {
    const std::optional<HintReadHeader> read = unpack<HintReadHeader>(bytes);
    if (!read || read->path_bytes > std::min(bytes.size(), kMaxHintedPathBytes)) {
      return fail(ErrorKind::usage, "an access hint is cut off, or has too long a path");
    }
    const std::string_view path = bytes.substr(0, read->path_bytes);
    bytes.remove_prefix(path.size());
    // A name that no listing could have, such as "..", must not reach the source as a prefix.
    const bool is_plain = std::ranges::all_of(
        split(path.substr(0, path.size() - (path.ends_with('/') ? 1 : 0)), '/'), is_valid_name);
    reads.push_back({.path = is_plain ? std::string(path) : "",
                     .range = {.offset = std::min(read->offset, kMaxHintedOffset),
                               .length = std::min(read->length, kMaxHintedOffset)},
                     .position = read->position,
                     .token = read->token});
  }
  return reads;
}

}  // namespace

Result<std::string> answer_hint_request(View& view, const std::string& folder, std::string_view request) {
  const std::optional<HintRequestHeader> header = unpack<HintRequestHeader>(request);
  if (!header) {
    return fail(ErrorKind::usage, "an access hint has no header");
  }
  std::vector<HintedRead> reads = FL_TRY(parse_hinted_reads(request, header->reads));
  const AccessHint::Kind kind =
      header->has_all_ranges != 0 ? AccessHint::Kind::ranges : AccessHint::Kind::files;
  const AccessHints::OpenedHint opened =
      FL_TRY(view.cache().access_hints().open(header->id, view.hint_context(folder), kind));
  opened.hint->pass(header->passed);
  // This comes first, so that `waiting` doesn't count the new reads, which have had no time for their
  // lookups.
  const AccessHint::Progress progress =
      opened.hint->take_progress((kHintMessageBytes - sizeof(HintReplyHeader)) / sizeof(std::uint32_t));
  opened.hint->add(std::move(reads));
  return pack(HintReplyHeader{.is_new = opened.is_new ? 1U : 0U,
                              .waiting = static_cast<std::uint32_t>(progress.waiting),
                              .tokens = static_cast<std::uint32_t>(progress.tokens.size())},
              progress.tokens);
}

}  // namespace feedline::fuse
