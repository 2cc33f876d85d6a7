#include "objects/multipart_staging.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/log.h"
#include "base/random.h"
#include "base/thread_group.h"
#include "crypto/digest.h"

namespace feedline::objects {
namespace {

constexpr std::size_t kMaxUploads = 10'000;
constexpr Duration kUploadAbandonedAfter = 24h;
constexpr std::uint64_t kMaxDestinationBytes = 4 * kKiB;
constexpr std::uint64_t kMaxHeadersBytes = 64 * kKiB;

/// Parts are rehashed in parallel, since MD5 runs at under 1 GB/s on one core.
constexpr std::size_t kMaxConcurrentRehashes = 8;

constexpr std::string_view kOriginalPrefix = "original-";

Result<> sync_folder(const std::string& path) {
  return sync_to_disk(FL_TRY(open_file(path, O_RDONLY | O_DIRECTORY)));
}

std::string encode_headers(const HttpHeaders& headers) {
  std::string lines;
  for (const auto& [name, value] : headers) {
    lines += format_text("\n{}:{}", name, value);
  }
  return to_hex(md5(lines)) + lines;
}

Result<HttpHeaders> read_headers(const std::string& path) {
  const Result<std::string> text = read_file(path, kMaxHeadersBytes);
  HttpHeaders headers;
  if (failed_as(text, ErrorKind::not_found)) {
    return headers;
  }
  const std::string stored = FL_TRY(text);
  for (const std::string_view line : split(stored, '\n')) {
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      headers.emplace_back(line.substr(0, colon), line.substr(colon + 1));
    }
  }
  if (encode_headers(headers) != stored) {
    return fail(ErrorKind::failed, "a checksum does not match");
  }
  return headers;
}

}  // namespace

MultipartStaging::MultipartStaging(Cache& cache)
    : folder_(cache.folder() + "/parts/"), staged_bytes_(cache.counters().staged_bytes) {
  std::error_code ignored;
  for (const auto& upload : std::filesystem::directory_iterator(folder_, ignored)) {
    recover(upload.path().filename());
  }
}

void MultipartStaging::recover(const std::string& id) {
  StagedUpload& upload = uploads_[id] = {
      .id = id, .destination = read_file(folder_ + id + "/place", kMaxDestinationBytes).value_or("")};
  if (Result<HttpHeaders> headers = read_headers(folder_ + id + "/headers")) {
    upload.headers = *std::move(headers);
  } else {
    log::warning("the unfinished upload {} is damaged ({}), so it is ended", id, headers.error().message);
    upload.destination.clear();
  }
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(folder_ + id, ignored)) {
    struct stat status{};
    ::stat(file.path().c_str(), &status);
    const StagedPart part{.number = parse_number<unsigned>(file.path().stem().native()).value_or(0),
                          .tag = std::string(trim(file.path().extension().native(), ".")),
                          .size = static_cast<std::uint64_t>(status.st_size),
                          .time = from_timespec(status.st_mtim)};
    upload.time = std::max(upload.time, part.time);
    if (const std::string stem = file.path().stem(); stem == "place") {
      upload.began = part.time;
    } else if (stem.starts_with(kOriginalPrefix)) {
      upload.originals[stem] = part.tag;
    } else if (part.number > 0 && !upload.destination.empty()) {
      // A kill can leave a part beside the one that replaced it.
      StagedPart& staged = upload.parts[part.number];
      staged_bytes_ += part.time > staged.time ? part.size - staged.size : 0;
      staged = part.time > staged.time ? part : staged;
    }
  }
}

Result<std::string> MultipartStaging::begin(const std::string& destination, const HttpHeaders& headers) {
  if (const MutexLock lock(mutex_); uploads_.size() >= kMaxUploads) {
    return fail(ErrorKind::throttled, "{} uploads are unfinished, which is the limit", kMaxUploads);
  }
  std::string id = format_text("{:016x}{:016x}", WallClock::now().time_since_epoch().count(), random_id());
  FL_TRY(make_private_folder(folder_ + id));
  FL_TRY(headers.empty() ? Result<>() : replace_file(folder_ + id + "/headers", encode_headers(headers)));
  FL_TRY(replace_file(folder_ + id + "/place", destination));
  FL_TRY(sync_folder(folder_));
  // The time is that of the file, so that a restarted worker reports the same.
  struct stat status{};
  if (::stat((folder_ + id + "/place").c_str(), &status) != 0) {
    return fail_errno("cannot begin the upload");
  }
  const WallTime began = from_timespec(status.st_mtim);
  const MutexLock lock(mutex_);
  uploads_[id] = {.id = id, .destination = destination, .headers = headers, .began = began, .time = began};
  return id;
}

Result<> MultipartStaging::check(const std::string& id, const std::string& destination) {
  const MutexLock lock(mutex_);
  return find_locked(id, destination).transform([](const StagedUpload*) {});
}

Result<MultipartStaging::StagedUpload> MultipartStaging::find(const std::string& id,
                                                              const std::string& destination) {
  const MutexLock lock(mutex_);
  return *FL_TRY(find_locked(id, destination));
}

Result<> MultipartStaging::add(const std::string& id, const std::string& destination, StagedPart part,
                               const SpooledBody& body) {
  FL_TRY(sync_to_disk(body.file()));
  part.blocks = std::make_shared<const Checksums>(body.checksums());
  {
    const MutexLock lock(mutex_);
    StagedUpload& upload = *FL_TRY(find_locked(id, destination));
    // The rename also replaces a part with the same tag, which may be damaged.
    const std::string arriving = folder_ + id + "/arriving";
    ::unlink(arriving.c_str());
    if (::linkat(AT_FDCWD, body.file().path().c_str(), AT_FDCWD, arriving.c_str(), AT_SYMLINK_FOLLOW) != 0 ||
        ::rename(arriving.c_str(), path_of(id, part).c_str()) != 0) {
      return fail_errno("cannot keep the part");
    }
    StagedPart& staged = upload.parts[part.number];
    if (staged.number > 0 && staged.tag != part.tag) {
      ::unlink(path_of(id, staged).c_str());
    }
    staged_bytes_ += part.size - staged.size;
    upload.time = part.time = WallClock::now();
    staged = std::move(part);
  }
  return sync_folder(folder_ + id);
}

Result<> MultipartStaging::record_original(const std::string& id, const std::string& destination,
                                           const Object& original) {
  const std::string name = std::string(kOriginalPrefix) + to_hex(md5(original.origin + '/' + original.key));
  const std::string version = to_hex(md5(original.version));
  const MutexLock lock(mutex_);
  StagedUpload& upload = *FL_TRY(find_locked(id, destination));
  if (!upload.originals.contains(name)) {
    FL_TRY(open_file(format_text("{}{}/{}.{}", folder_, id, name, version), O_WRONLY | O_CREAT));
    upload.originals[name] = version;
  }
  if (upload.originals[name] != version) {
    return fail(ErrorKind::exists,
                "the original has changed since another part was copied from it. Begin a new upload");
  }
  return {};
}

Result<Payload> MultipartStaging::join(const std::string& id, std::vector<StagedPart> parts,
                                       const Cancel& cancel) {
  FL_TRY(parallel_for(parts.size(), kMaxConcurrentRehashes, [&](std::size_t index) -> Result<> {
    StagedPart& part = parts[index];
    if (!part.blocks) {
      part.blocks = std::make_shared<const Checksums>(FL_TRY(rehash(id, part, cancel)));
    }
    return {};
  }));
  std::vector<std::uint64_t> ends;
  ends.reserve(parts.size());
  for (const StagedPart& part : parts) {
    ends.push_back((ends.empty() ? 0 : ends.back()) + part.size);
  }
  const std::uint64_t size = ends.empty() ? 0 : ends.back();
  auto read = [this, id, ends = std::move(ends), parts = std::move(parts)](std::uint64_t offset,
                                                                           std::span<char> out) -> Result<> {
    while (!out.empty()) {
      const std::size_t index = std::ranges::upper_bound(ends, offset) - ends.begin();
      const std::uint64_t count = std::min(out.size(), ends[index] - offset);
      FL_TRY(read_part(id, parts[index], parts[index].size - (ends[index] - offset), out.first(count)));
      offset += count;
      out = out.subspan(count);
    }
    return {};
  };
  return Payload{.size = size, .read = std::move(read)};
}

Result<Checksums> MultipartStaging::rehash(const std::string& id, const StagedPart& part,
                                           const Cancel& cancel) {
  const Fd file = FL_TRY(open_file(path_of(id, part), O_RDONLY).transform_error(missing_as_stale));
  const auto read = [&](std::uint64_t offset, std::span<char> out) {
    return read_at(file, out, offset).transform_error([&](const Error& error) {
      return discard(id, part, error);
    });
  };
  Digest digest(Digest::Algorithm::md5);
  BlockHasher hasher;
  const auto hash = [&](std::string_view bytes) {
    digest.add(bytes);
    hasher.add(bytes);
    return Result<>();
  };
  FL_TRY(read_through({.size = part.size, .read = read}, hash, cancel));
  if (to_hex(digest.finish()) != part.tag) {
    return std::unexpected(discard(id, part, {.message = "its MD5 does not match"}));
  }
  return hasher.checksums();
}

Result<> MultipartStaging::read_part(const std::string& id, const StagedPart& part, std::uint64_t offset,
                                     std::span<char> out) {
  const Fd file = FL_TRY(open_file(path_of(id, part), O_RDONLY).transform_error(missing_as_stale));
  return read_checked({.file = file, .position = 0, .size = part.size, .checksums = *part.blocks}, offset,
                      out)
      .transform_error([&](const Error& error) { return discard(id, part, error); });
}

/// Removes a damaged part from its upload, unless the part has been sent again meanwhile. Returns the error
/// to report.
Error MultipartStaging::discard(const std::string& id, const StagedPart& part, Error damage) {
  damage = {.message =
                format_text("part {} was damaged on the cache's disk: {}", part.number, damage.message)};
  const MutexLock lock(mutex_);
  const auto upload = uploads_.find(id);
  if (upload == uploads_.end()) {
    return damage;
  }
  std::map<unsigned, StagedPart>& parts = upload->second.parts;
  if (const auto found = parts.find(part.number); found != parts.end() && found->second.time == part.time) {
    log::warning("in the upload {}, {}", id, damage.message);
    ::unlink(path_of(id, part).c_str());
    staged_bytes_ -= part.size;
    parts.erase(found);
  }
  return damage;
}

void MultipartStaging::end(const std::string& id) {
  MutexLock lock(mutex_);
  const auto ended = uploads_.extract(id);
  lock.unlock();
  if (ended) {
    std::error_code ignored;
    std::filesystem::remove(folder_ + id + "/place", ignored);
    std::filesystem::remove_all(folder_ + id, ignored);
    for (const auto& [number, part] : ended.mapped().parts) {
      staged_bytes_ -= part.size;
    }
  }
}

void MultipartStaging::end_abandoned() {
  for (const StagedUpload& upload : all()) {
    if (upload.destination.empty() || WallClock::now() - upload.time > kUploadAbandonedAfter) {
      end(upload.id);
    }
  }
}

std::vector<MultipartStaging::StagedUpload> MultipartStaging::all() {
  std::vector<StagedUpload> found;
  const MutexLock lock(mutex_);
  found.reserve(uploads_.size());
  for (const auto& [id, upload] : uploads_) {
    found.push_back(
        {.id = id, .destination = upload.destination, .began = upload.began, .time = upload.time});
  }
  return found;
}

std::string MultipartStaging::path_of(const std::string& id, const StagedPart& part) const {
  return format_text("{}{}/{}.{}", folder_, id, part.number, part.tag);
}

Result<MultipartStaging::StagedUpload*> MultipartStaging::find_locked(const std::string& id,
                                                                      const std::string& destination) {
  const auto found = uploads_.find(id);
  if (found == uploads_.end() || found->second.destination != destination) {
    return fail(ErrorKind::not_found, "there is no such upload");
  }
  return &found->second;
}

}  // namespace feedline::objects
