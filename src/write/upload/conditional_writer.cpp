#include "write/upload/conditional_writer.h"

#include "write/staging/upload_reader.h"
#include "write/upload/multipart_upload.h"

namespace feedline::writing {

std::vector<Removal> objects_to_remove(const Change& removal, const SourceObject& expected) {
  if (removal.action == ChangeAction::remove_folder) {
    return {{.key = join_path(removal.path, kAttributesName)},
            {.key = key_for(removal.path, EntryKind::folder)}};
  }
  if (!expected.exists) {
    return {};
  }
  return {{.key = key_for(removal.path, expected.kind), .version = expected.version}};
}

/// Makes the object in the cheapest manner: with no request, by a copy, in parts, or by one put.
Result<std::string> ConditionalWriter::send(const Destination& to, PutRequest& request,
                                            BaseAccess base_access) {
  const ContentSnapshot& snapshot = request.snapshot;
  const Object& base = snapshot.base;
  const bool is_in_place = snapshot.equals_base() && base.key == to.key && base.version == to.replaces;
  if (is_in_place && !writer_.stores_attributes()) {
    return base.version;
  }
  // A request that the source has refused made nothing, so what is there afterwards is someone else's.
  bool has_lost_response = false;
  Destination watched = to;
  watched.on_lost_response = [&] { has_lost_response = true; };

  const bool copies = base_access == BaseAccess::copy;
  // A file system's copy moves the original. And more object stores honour the condition of a put than that
  // of a copy, which matters to the small files that table formats commit by a link.
  const bool copies_whole =
      copies && (!request.is_hard_link ||
                 (snapshot.size > PartUploader::kMaxSingleBytes && !writer_.stores_attributes()));
  if (is_in_place || (snapshot.equals_base() && copies_whole && snapshot.size > 0 &&
                      snapshot.size <= writer_.max_copy_size())) {
    Result<std::string> version = writer_.copy(watched, range_of(base, 0, base.size), cancel_);
    request.was_sent = request.was_sent || version || has_lost_response;
    return version;
  }
  const std::optional<PartLayout> for_append = copies && !writer_.stores_attributes()
                                                   ? layout_for_append(snapshot, writer_.max_copy_size())
                                                   : std::nullopt;
  if (for_append || snapshot.size > PartUploader::kMaxSingleBytes ||
      (snapshot.size > writer_.max_copy_size() && copies)) {
    const PartLayout layout = for_append.value_or(snapshot.has_spilled() ? kStreamedLayout : PartLayout());
    const UploadHandle upload = FL_TRY(parts_.send_parts(access_, to.key, snapshot, std::move(request.upload),
                                                         layout, base_access, cancel_));
    request.checksums = upload->checksums(snapshot.size);
    Result<std::string> version = parts_.finish(*upload, watched, snapshot.size, cancel_);
    request.was_sent = request.was_sent || version || has_lost_response;
    return version;
  }
  UploadReader reader(*access_, snapshot, cancel_);
  Result<std::string> version = writer_.put(watched, reader.payload(), cancel_);
  request.checksums = reader.take_checksums();
  request.was_sent =
      request.was_sent || version || (has_lost_response && reader.bytes_read() >= snapshot.size);
  return version;
}

Result<bool> ConditionalWriter::remove(const std::string& path, const SourceObject& expected) {
  if (!expected.exists) {
    return true;
  }
  const Result<> removed = writer_.remove(key_for(path, expected.kind), expected.version, cancel_);
  return failed_as(removed, ErrorKind::stale) ? false : removed.transform([] { return true; });
}

Result<> ConditionalWriter::remove_folder(const std::string& path) {
  // The attributes object may have lines for objects that someone else deleted, and the folder would then
  // stay.
  FL_TRY(writer_.stores_attributes() ? Result<>()
                                     : writer_.remove(join_path(path, kAttributesName), "", cancel_));
  return writer_.remove(key_for(path, EntryKind::folder), "", cancel_);
}

std::vector<bool> ConditionalWriter::remove_many(const std::vector<std::vector<Removal>>& removals) {
  const auto objects = removals | std::views::join | std::ranges::to<std::vector>();
  std::set<std::string> removed;
  for (std::span rest(objects); !rest.empty();) {
    const std::span some = rest.first(std::min(rest.size(), SourceWriter::kMaxRemovals));
    removed.merge(writer_.remove_many(some, cancel_).value_or({}));
    rest = rest.subspan(some.size());
  }
  const auto has_succeeded = [&](const std::vector<Removal>& removal) {
    return std::ranges::all_of(removal, [&](const Removal& object) { return removed.contains(object.key); });
  };
  return removals | std::views::transform(has_succeeded) | std::ranges::to<std::vector>();
}

Result<> ConditionalWriter::put_attributes(
    const std::string& prefix, const std::map<std::string, std::optional<EntryAttributes>>& lines) {
  const std::string key = prefix + std::string(kAttributesName);
  for (int round = 0;; ++round) {
    const StoredAttributes stored = FL_TRY(read_attributes(access_->source, prefix, std::nullopt, cancel_));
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
    if (!failed_as(outcome, ErrorKind::stale) || round == kMaxRounds) {
      return outcome;
    }
  }
}

Result<ObjectInfo> ConditionalWriter::stat(const std::string& key) {
  Result<ObjectInfo> object = access_->source.stat(key, cancel_);
  return failed_as(object, ErrorKind::not_found) ? ObjectInfo() : object;
}

}  // namespace feedline::writing
