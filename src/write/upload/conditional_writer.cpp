#include "write/upload/conditional_writer.h"

#include "write/staging/upload_reader.h"
#include "write/upload/multipart_upload.h"

namespace feedline::writing {

/// Makes the object in the cheapest manner: with no request, by a copy, in parts, or by one put.
Result<std::string> ConditionalWriter::send(const Destination& to, PutRequest& request,
                                            BaseAccess base_access) {
  const ContentSnapshot& snapshot = request.snapshot;
  const Object& base = snapshot.base;
  const bool is_in_place = snapshot.equals_base() && base.key == to.key && base.version == to.replaces;
  if (is_in_place && !writer_.stores_attributes()) {
    return base.version;
  }
  const bool copies = base_access == BaseAccess::copy;
  if (is_in_place ||
      (snapshot.equals_base() && copies && snapshot.size > 0 && snapshot.size <= writer_.max_copy_size())) {
    return writer_.copy(to, range_of(base, 0, base.size), cancel_);
  }
  // A request that the source has refused made nothing, so what is there afterwards is someone else's.
  bool has_lost_response = false;
  Destination watched = to;
  watched.on_lost_response = [&] { has_lost_response = true; };
  if (snapshot.size > PartUploader::kMaxSingleBytes || (snapshot.size > writer_.max_copy_size() && copies)) {
    const UploadHandle upload =
        FL_TRY(parts_.send_parts(access_, to.key, snapshot, std::move(request.upload), base_access, cancel_));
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
