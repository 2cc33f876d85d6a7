#include "metadata/listing_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <filesystem>

#include "base/fiber.h"
#include "base/log.h"
#include "base/random.h"
#include "base/units.h"
#include "crypto/hash.h"

namespace feedline {
namespace {

/// A disk that damages a file within this time of writing it gets no new files for as long. Listings then
/// stay in memory, and so a reader doesn't list one folder again and again.
constexpr Duration kUnreliableDiskPause = 1min;

constexpr std::uint64_t kFileSystemBlockBytes = 4 * kKiB;

/// Nearly every read finds its bytes in the page cache, and only the others leave the event loop.
Result<> read_without_stalling(const Fd& file, std::span<char> buffer, std::uint64_t offset) {
  const iovec target{.iov_base = buffer.data(), .iov_len = buffer.size()};
  const ssize_t count = ::preadv2(file.get(), &target, 1, static_cast<off_t>(offset), RWF_NOWAIT);
  if (std::cmp_equal(count, buffer.size())) {
    return {};
  }
  std::optional<BlockingCall> blocking;
  if (count >= 0 || errno == EAGAIN) {
    blocking.emplace();
  }
  return read_at(file, buffer, offset);
}

}  // namespace

ListingFile::~ListingFile() {
  if (!is_kept_) {
    files_->remove(number_);
  }
}

Result<std::uint64_t> ListingFile::append(std::string_view bytes) {
  const std::uint64_t offset = size_;
  const ListingFiles::Options& options = files_->options_;
  if (offset + bytes.size() > options.max_file_bytes || !options.make_room(bytes.size())) {
    return fail(ErrorKind::no_space, "the listings' share of the cache is full");
  }
  files_->record_size(number_, offset + bytes.size());
  FL_TRY(options.disk->write(file_, bytes, offset));
  size_ = offset + bytes.size();
  written_at_ = SteadyClock::now();
  return offset;
}

std::optional<std::string> ListingFile::read(std::uint64_t offset, std::uint64_t length, std::uint64_t hash) {
  if (offset <= size_ && length <= size_ - offset) {
    std::string bytes(length, '\0');
    if (read_without_stalling(file_, bytes, offset) && hash64(bytes) == hash) {
      return bytes;
    }
  }
  mark_damaged();
  return std::nullopt;
}

void ListingFile::mark_damaged() {
  const Instant now = SteadyClock::now();
  if (const Instant written = written_at_; written != Instant() && now - written < kUnreliableDiskPause) {
    files_->unreliable_until_ = now + kUnreliableDiskPause;
  }
  if (!is_damaged_.exchange(true)) {
    log::warning("{} is damaged, so its folder is listed again", files_->path_of(number_));
    files_->remove(number_);
  }
}

std::shared_ptr<ListingFile> ListingFiles::create() {
  const std::uint64_t number = random_id();
  if (SteadyClock::now() < unreliable_until_.load() || !track(number)) {
    return nullptr;
  }
  const auto create_file = [&] { return open_file(path_of(number), O_RDWR | O_CREAT | O_EXCL); };
  Result<Fd> file = create_file();
  if (!file) {
    ::mkdir(options_.folder.c_str(), S_IRWXU);
    file = create_file();
  }
  if (!file) {
    remove(number);
    return nullptr;
  }
  return std::shared_ptr<ListingFile>(new ListingFile(shared_from_this(), number, *std::move(file)));
}

std::shared_ptr<ListingFile> ListingFiles::open(std::uint64_t number) {
  Result<Fd> opened = open_file(path_of(number), O_RDONLY | O_NONBLOCK);
  if (!opened) {
    return nullptr;
  }
  std::shared_ptr<ListingFile> file(new ListingFile(shared_from_this(), number, *std::move(opened)));
  file->size_ = size_of(file->file_);
  file->keep();
  return file;
}

void ListingFiles::remove(std::uint64_t number) {
  ::unlink(path_of(number).c_str());
  const MutexLock lock(mutex_);
  if (const auto counted = disk_bytes_by_file_.extract(number)) {
    disk_bytes_ -= counted.mapped();
  }
}

void ListingFiles::recover(const std::function<bool(std::uint64_t number)>& is_in_use, const Cancel& cancel) {
  std::error_code error;
  for (std::filesystem::directory_iterator next(options_.folder, error), end;
       !error && next != end && !cancel(); next.increment(error)) {
    const auto number = parse_number<std::uint64_t>(next->path().filename().string());
    if (!number || !track(*number)) {
      continue;
    }
    std::error_code is_gone;
    const std::uint64_t size = std::filesystem::file_size(next->path(), is_gone);
    if (is_gone || !is_in_use(*number)) {
      remove(*number);
    } else {
      record_size(*number, size);
    }
  }
}

std::string ListingFiles::path_of(std::uint64_t number) const {
  return format_text("{}/{}", options_.folder, number);
}

bool ListingFiles::track(std::uint64_t number) {
  const MutexLock lock(mutex_);
  return disk_bytes_by_file_.try_emplace(number, 0).second;
}

void ListingFiles::record_size(std::uint64_t number, std::uint64_t size) {
  const std::uint64_t bytes = divide_up(size, kFileSystemBlockBytes) * kFileSystemBlockBytes;
  const MutexLock lock(mutex_);
  if (const auto counted = disk_bytes_by_file_.find(number); counted != disk_bytes_by_file_.end()) {
    disk_bytes_ += bytes - std::exchange(counted->second, bytes);
  }
}

}  // namespace feedline
