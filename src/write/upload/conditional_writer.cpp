#include "write/upload/conditional_writer.h"

#include "base/thread_group.h"

namespace feedline::writing {
namespace {

/// Each round gets past one surprise, and there are only a few kinds.
constexpr int kMaxRounds = 8;

constexpr std::size_t kRunsAtOnce = 16;

std::string conflict_path(const std::string& path, std::uint64_t number, std::string_view ending = "") {
  return path_beside(path, format_text(".conflict-{:08x}{}", static_cast<std::uint32_t>(number), ending));
}

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// The parts of a plan that can be read without asking the source for its base.
std::vector<ByteRange> ranges_at_hand(const ContentSnapshot& snapshot, DiskCache& store) {
  std::vector<ByteRange> ranges;
  for (const ContentSpan& span : snapshot.spans) {
    const std::uint64_t end = span.offset + span.extent.length;
    for (std::uint64_t start = span.offset; start < end;) {
      const std::uint64_t chunk = start / kChunkBytes;
      const std::uint64_t stop =
          span.backing == ContentSpan::Backing::base ? std::min(end, (chunk + 1) * kChunkBytes) : end;
      if (span.backing != ContentSpan::Backing::base || store.contains(snapshot.base, chunk)) {
        if (ranges.empty() || ranges.back().offset + ranges.back().length != start) {
          ranges.push_back({.offset = start});
        }
        ranges.back().length += stop - start;
      }
      start = stop;
    }
  }
  return ranges;
}

}  // namespace

Result<PutResult> ConditionalWriter::put(PutRequest& request) {
  PutResult result{.path = request.path};
  Destination to{.key = key_for(request.path, request.kind),
                 .replaces = request.stored.version,
                 .mode = request.mode,
                 .modified = request.modified,
                 .write_id = request.attempt};
  if (request.stored.exists && request.stored.kind != request.kind) {
    FL_TRY(remove(request.path, request.stored));
    to.replaces.clear();
  }

  const Object& base = request.plan.base;
  BaseAccess access = BaseAccess::copy;
  for (int round = 0;; ++round) {
    Result<std::string> version = send(to, request, access);
    if (version || version.error().kind != ErrorKind::stale || round == kMaxRounds) {
      result.version = FL_TRY(std::move(version));
      return result;
    }

    const ObjectInfo there = FL_TRY(look_at(to.key));
    if (there.version == to.replaces) {
      const bool is_base_gone = request.plan.reads_from(ContentSpan::Backing::base) &&
                                FL_TRY(look_at(base.key)).version != base.version;
      // The cache may still have it.
      if (is_base_gone && std::exchange(access, BaseAccess::read) == BaseAccess::read) {
        return request.plan.equals_base() ? PutResult{.fate = PutResult::Fate::vanished} : salvage(request);
      }
      continue;
    }

    // Bytes that can't be compared are taken for ours only if a request of ours may have put them there.
    const Match match = there.version.empty() ? Match::differs : FL_TRY(compare(there, request.plan));
    if (match == Match::same || (match == Match::same_where_known && request.was_sent)) {
      result.version = there.version;
      result.is_verified = match == Match::same;
      return result;
    }
    if (request.plan.equals_base() && base.key == to.key) {
      return PutResult{.fate = PutResult::Fate::vanished};
    }
    if (!there.version.empty()) {
      result = {.fate = PutResult::Fate::diverted,
                .path = conflict_path(request.path, request.attempt + round)};
      to.key = key_for(result.path, request.kind);
    }
    to.replaces.clear();
  }
}

Result<PutResult> ConditionalWriter::salvage(const PutRequest& request) {
  // Names are shortened to leave room for the longest offset, so that all runs share one beginning.
  const std::string longest = format_text(".at-{}", request.plan.size);
  std::string beginning = conflict_path(request.path, request.attempt, longest);
  beginning.replace(beginning.size() - longest.size(), longest.size(), ".at-");

  std::vector<PutRequest> runs;
  for (auto& [offset, snapshot] : request.plan.written_runs()) {
    runs.push_back({.path = beginning + std::to_string(offset),
                    .plan = std::move(snapshot),
                    .attempt = request.attempt + offset});
  }
  FL_TRY(parallel_for(runs.size(), kRunsAtOnce, [&](std::size_t index) {
    return put(runs[index]).transform([](const PutResult&) {});
  }));
  return PutResult{.fate = PutResult::Fate::salvaged, .path = runs.empty() ? "" : beginning};
}

Result<std::string> ConditionalWriter::send(const Destination& to, PutRequest& request, BaseAccess access) {
  const ContentSnapshot& snapshot = request.plan;
  const Object& base = snapshot.base;
  const bool is_in_place = snapshot.equals_base() && base.key == to.key && base.version == to.replaces;
  if (is_in_place && !writer_.stores_attributes()) {
    return base.version;
  }
  const bool copies = access == BaseAccess::copy;
  if (is_in_place ||
      (snapshot.equals_base() && copies && snapshot.size > 0 && snapshot.size <= writer_.max_copy_size())) {
    return writer_.copy(
        to, {.key = base.key, .version = base.version, .size = base.size, .length = base.size}, cancel_);
  }
  if (snapshot.size > PartUploader::kMaxSingleBytes || (snapshot.size > writer_.max_copy_size() && copies)) {
    const UploadHandle upload =
        FL_TRY(uploads_.send_parts(view_, to.key, snapshot, std::move(request.upload), access, cancel_));
    request.was_sent = true;
    return uploads_.finish(*upload, to, snapshot.size, cancel_);
  }
  ContentReader reader(*view_, snapshot, cancel_);
  Result<std::string> version = writer_.put(to, reader.payload(), cancel_);
  request.was_sent = request.was_sent || (reader.bytes_read() >= snapshot.size);
  return version;
}

Result<bool> ConditionalWriter::remove(const std::string& path, const SourceObject& stored) {
  if (!stored.exists) {
    return true;
  }
  const Result<> removed = writer_.remove(key_for(path, stored.kind), stored.version, cancel_);
  if (!removed && removed.error().kind == ErrorKind::stale) {
    return false;
  }
  return removed.transform([] { return true; });
}

Result<> ConditionalWriter::remove_folder(const std::string& path) {
  // Lines for objects that someone else deleted would keep the folder there.
  FL_TRY(writer_.stores_attributes() ? Result<>()
                                     : writer_.remove(join_path(path, kAttributesName), "", cancel_));
  return writer_.remove(key_for(path, EntryKind::folder), "", cancel_);
}

Result<> ConditionalWriter::put_attributes(
    const std::string& prefix, const std::map<std::string, std::optional<EntryAttributes>>& lines) {
  const std::string key = prefix + std::string(kAttributesName);
  for (int round = 0;; ++round) {
    const StoredAttributes stored = FL_TRY(read_attributes(view_->source(), prefix, std::nullopt, cancel_));
    FolderAttributes wanted = stored.attributes;
    for (const auto& [name, line] : lines) {
      wanted.erase(name);
      if (line) {
        wanted[name] = *line;
      }
    }
    const std::string text = format_attributes(wanted);
    if (text == format_attributes(stored.attributes)) {
      return {};
    }
    if (text.size() > kMaxAttributesBytes) {
      return fail(ErrorKind::too_large, "the folder has more unusual modes and times than fit {}",
                  format_size(kMaxAttributesBytes));
    }
    Result<> outcome = wanted.empty()
                           ? writer_.remove(key, stored.version, cancel_)
                           : writer_.put({.key = key, .replaces = stored.version}, payload_of(text), cancel_)
                                 .transform([](const std::string&) {});
    if (outcome || outcome.error().kind != ErrorKind::stale || round == kMaxRounds) {
      return outcome;
    }
  }
}

Result<ObjectInfo> ConditionalWriter::look_at(const std::string& key) {
  Result<ObjectInfo> object = view_->source().stat(key, cancel_);
  return object || object.error().kind != ErrorKind::not_found ? object : ObjectInfo();
}

/// Of a base that is gone, only what the cache holds can be compared.
Result<ConditionalWriter::Match> ConditionalWriter::compare(const ObjectInfo& object,
                                                            const ContentSnapshot& snapshot) {
  if (object.size != snapshot.size) {
    return Match::differs;
  }
  if (snapshot.size == 0 || (snapshot.equals_base() && object.version == snapshot.base.version)) {
    return Match::same;
  }
  const bool has_base = snapshot.reads_from(ContentSpan::Backing::base) &&
                        FL_TRY(look_at(snapshot.base.key)).version == snapshot.base.version;
  const std::vector<ByteRange> ranges = has_base ? std::vector{ByteRange{.length = snapshot.size}}
                                                 : ranges_at_hand(snapshot, view_->cache().disk_cache());
  ContentReader reader(*view_, snapshot, cancel_);
  std::uint64_t compared = 0;
  for (const ByteRange& range : ranges) {
    const ReadRequest theirs{.key = object.key,
                             .version = object.version,
                             .size = object.size,
                             .offset = range.offset,
                             .length = range.length};
    if (!FL_TRY(range_equals(view_->source(), theirs, reader.payload(), cancel_))) {
      return Match::differs;
    }
    compared += range.length;
  }
  return compared == snapshot.size ? Match::same : Match::same_where_known;
}

}  // namespace feedline::writing
