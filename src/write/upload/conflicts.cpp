// What happens when a put finds that the source is not as the workspace last saw it. ConditionalWriter finds
// the cause and stores our bytes, and Uploader then tells the user and updates the overlay.
//
// There are three causes. We made the change ourselves, and lost the response or were killed: the bytes there
// are then ours. Someone deleted the object: ours takes its place. Or someone changed it: ours goes beside
// it. No byte is ever made up, so if ours builds on a version that is gone, only what was written here is
// stored. Only members of a cluster that rename files to one name replace each other's, as they would have if
// each had come a moment later.

#include "write/upload/multipart_upload.h"
#include "write/upload/parallel_requests.h"
#include "write/upload/uploader.h"

namespace feedline::writing {
namespace {

std::string conflict_path(const std::string& path, std::uint64_t number, std::string_view ending = "") {
  return path_beside(path, format_text(".conflict-{:08x}{}", static_cast<std::uint32_t>(number), ending));
}

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// The ranges of a snapshot that can be read without asking the source for its base.
std::vector<ByteRange> local_ranges_of(const ContentSnapshot& snapshot, Fetcher& fetcher,
                                       const Cancel& cancel) {
  std::vector<ByteRange> ranges;
  for (const ContentSpan& span : snapshot.spans) {
    const bool is_base = span.backing == Backing::base;
    const std::uint64_t end = span.offset + span.extent.length;
    for (std::uint64_t start = span.offset; start < end;) {
      const std::uint64_t chunk = start / kChunkBytes;
      const std::uint64_t stop = is_base ? std::min(end, (chunk + 1) * kChunkBytes) : end;
      if (char byte = 0;
          !is_base || fetcher.read_cached(snapshot.base, start, {&byte, 1}, cancel).value_or(false)) {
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
  PutResult result{.path = request.path, .version = request.moved_version};
  if (!result.version.empty()) {
    return result;
  }
  Destination to{.key = key_for(request.path, request.kind),
                 .replaces = request.expected.version,
                 .mode = request.mode,
                 .owner = request.owner,
                 .modified = request.modified,
                 .write_id = request.write_id};
  if (request.expected.exists && request.expected.kind != request.kind) {
    FL_TRY(remove(request.path, request.expected));
    to.replaces.clear();
  }

  const ContentSnapshot& snapshot = request.snapshot;
  const Object& base = snapshot.base;
  BaseAccess base_access = BaseAccess::copy;
  for (int round = 0;; ++round) {
    Result<std::string> version = send(to, request, base_access);
    if (!failed_as(version, ErrorKind::stale) || round == kMaxRounds) {
      result.version = FL_TRY(std::move(version));
      return result;
    }

    const ObjectInfo there = FL_TRY(stat(to.key));
    if (there.version == to.replaces) {
      const bool is_base_gone =
          snapshot.reads_from(Backing::base) && FL_TRY(stat(base.key)).version != base.version;
      // The cache may still have the base, so one more round reads it from there.
      if (is_base_gone && std::exchange(base_access, BaseAccess::read) == BaseAccess::read) {
        return snapshot.equals_base() ? PutResult{.conflict = Conflict::original_gone}
                                      : put_written_runs(request);
      }
      continue;
    }

    if (request.is_exclusive && !there.version.empty() &&
        !(request.was_sent && FL_TRY(compare(there, snapshot)) != Comparison::differs)) {
      return PutResult{.conflict = Conflict::name_taken};
    }

    // Bytes that can't be compared are taken for ours only if a request of ours may have put them there.
    const Comparison found = there.version.empty() ? Comparison::differs : FL_TRY(compare(there, snapshot));
    if (found == Comparison::same || (found == Comparison::same_where_known && request.was_sent)) {
      result.version = there.version;
      result.is_verified = found == Comparison::same;
      return result;
    }
    if (snapshot.equals_base() && base.key == to.key) {
      return PutResult{.conflict = Conflict::original_gone};
    }
    if (!there.version.empty() && result.conflict == Conflict::none && request.may_replace_theirs()) {
      to.replaces = there.version;
      --round;  // Each racing writer wins once, so this ends.
      continue;
    }
    if (!there.version.empty()) {
      result = {.conflict = Conflict::stored_beside,
                .path = conflict_path(request.path, request.write_id + round)};
      to.key = key_for(result.path, request.kind);
    }
    to.replaces.clear();
  }
}

Result<PutResult> ConditionalWriter::put_written_runs(const PutRequest& request) {
  // Names are shortened to leave room for the longest offset, so that all runs share one beginning.
  const std::string longest = format_text(".at-{}", request.snapshot.size);
  std::string beginning = conflict_path(request.path, request.write_id, longest);
  beginning.replace(beginning.size() - longest.size(), longest.size(), ".at-");

  std::vector<PutRequest> runs;
  for (auto& [offset, run] : request.snapshot.written_runs()) {
    runs.push_back({.path = beginning + std::to_string(offset),
                    .snapshot = std::move(run),
                    .write_id = request.write_id + offset});
  }
  FL_TRY(send_in_parallel(
      access_->source.congestion(), runs.size(), PartUploader::kMaxSingleBytes,
      [&](std::size_t index) { return put(runs[index]).transform([](const PutResult&) {}); }));
  return PutResult{.conflict = Conflict::stored_as_runs, .path = runs.empty() ? "" : beginning};
}

/// If the snapshot's base is gone, only the chunks of it that the cache holds can be compared.
Result<ConditionalWriter::Comparison> ConditionalWriter::compare(const ObjectInfo& object,
                                                                 const ContentSnapshot& snapshot) {
  if (object.size != snapshot.size) {
    return Comparison::differs;
  }
  if (snapshot.size == 0 || (snapshot.equals_base() && object.version == snapshot.base.version)) {
    return Comparison::same;
  }
  const bool has_base =
      snapshot.reads_from(Backing::base) && FL_TRY(stat(snapshot.base.key)).version == snapshot.base.version;
  const std::vector<ByteRange> ranges = has_base ? std::vector{ByteRange{.length = snapshot.size}}
                                                 : local_ranges_of(snapshot, access_->fetcher, cancel_);
  ContentReader reader(*access_, snapshot, cancel_);
  std::uint64_t compared = 0;
  for (const auto& [offset, length] : ranges) {
    if (!FL_TRY(range_equals(access_->source, range_of(object, offset, length), reader.payload(), cancel_))) {
      return Comparison::differs;
    }
    compared += length;
  }
  return compared == snapshot.size ? Comparison::same : Comparison::same_where_known;
}

Result<> Uploader::finish_with_conflict(const Change& change, const std::string& notice) {
  journal_.add_notice(notice);
  Result<> outcome = fail(ErrorKind::stale, "{}", notice);
  queue_.finish(change, outcome);
  return outcome;
}

/// The file goes on under its other path, so that a writer who has it open leaves one copy and not many.
void Uploader::on_stored_beside(const Change& change, const PutResult& result) {
  const FilePtr file = change.file;
  const Result<> outcome = finish_with_conflict(
      change, format_text("{} was changed by someone else. The version written here is {}",
                          printable(change.path), printable(result.path)));
  const SourceObject stored{.exists = true, .kind = file->kind, .version = result.version};
  const OverlayEntry& beside = overlay_.entry_at(result.path);
  if (file->path != change.path) {
    return on_uploaded(beside, stored, nullptr);
  }
  bool has_later_commits = false;
  for (const Change* later : auto(file->changes)) {
    if (later->is_put() && later->path == change.path) {
      queue_.finish(*later, outcome);
      has_later_commits = true;
    }
  }
  overlay_.set_file(beside, file);
  on_uploaded(beside, stored, file.get());
  if (has_later_commits) {
    queue_.put(file, Ordering::barrier);
  }
  overlay_.revert(overlay_.entry_at(change.path));
}

/// The file can never be whole again, so it takes no more writes.
void Uploader::on_stored_as_runs(const Change& change, const PutResult& result) {
  const FilePtr file = change.file;
  std::ignore = finish_with_conflict(
      change,
      format_text("{} was replaced or deleted by someone else, and the version that was changed here is not "
                  "cached. {}",
                  printable(change.path),
                  result.path.empty()
                      ? "Its new size is not kept"
                      : format_text("Each run of bytes that was written here is in {}, under its offset",
                                    printable(result.path + '*'))));
  overlay_.expire_listing(parent_prefix(change.path));
  overlay_.veto_commits(*file, CommitVeto::base_gone);
  if (!file->path.empty() && std::ranges::none_of(file->changes, &Change::is_put)) {
    overlay_.fail_commit(file);
  }
}

void Uploader::on_name_taken(const Change& change) {
  if (change.waiters == 0) {
    // The request has returned meanwhile, so the next attempt stores a conflict.
    queue_.requeue(change);
    return mutex_.notify_work();
  }
  queue_.finish(change, fail(ErrorKind::exists, "it exists"));
  if (change.file->path == change.path) {
    overlay_.revert(overlay_.entry_at(change.path));
  }
}

void Uploader::on_original_gone(const Change& change, const std::string& original) {
  const OverlayFile& file = *change.file;
  std::ignore = finish_with_conflict(
      change,
      format_text(
          "{} was changed or deleted by someone else before it could be {}", printable(original),
          original == change.path ? "given its mode and time" : "moved to " + printable(change.path)));
  if (file.path == change.path && file.changes.size() <= 1 && file.content.layers.empty() &&
      file.handles.empty()) {
    overlay_.revert(overlay_.entry_at(change.path));
  }
}

}  // namespace feedline::writing
