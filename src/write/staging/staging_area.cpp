#include "write/staging/staging_area.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/fiber.h"
#include "base/random.h"

namespace feedline::writing {
namespace {

/// Each may hold a thread while the disk is busy. One starts the flush of several GB a second.
constexpr unsigned kBackgroundCalls = 4;

/// Journal segments have the odd IDs.
bool is_journal(std::uint64_t id) {
  return id % 2 == 1;
}

}  // namespace

StagingArea::StagingArea(std::string folder, std::atomic<std::uint64_t>& total, DiskIo& disk,
                         FreeSpace free_space, std::atomic<std::uint64_t>* of_tenant)
    : folder_(std::move(folder)),
      total_bytes_(total),
      tenant_bytes_(of_tenant),
      disk_(disk),
      free_space_(std::move(free_space)),
      background_([] { return kBackgroundCalls; }) {}

StagingArea::~StagingArea() {
  background_.stop();
  end_recovery();
  for (const auto& [id, bytes] : garbage_) {
    count(0, bytes);
  }
}

Result<std::vector<std::shared_ptr<StagingFile>>> StagingArea::begin_recovery() {
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error); it != std::filesystem::end(it);
       it.increment(error)) {
    if (const auto id = parse_number<std::uint64_t>(it->path().stem().native())) {
      recover_file(*id);
    }
  }
  if (error) {
    return fail_system(error.value(), "cannot read " + folder_);
  }
  std::vector<std::shared_ptr<StagingFile>> segments;
  for (const auto& [id, staged] : recovered_ | std::views::reverse) {
    if (is_journal(id)) {
      segments.push_back(staged);
    }
  }
  return segments;
}

std::shared_ptr<StagingFile> StagingArea::recover_file(std::uint64_t id) {
  last_id_ = std::max(last_id_.load(), id | 1U);
  std::shared_ptr<StagingFile>& staged = recovered_[id];
  return staged = staged ? staged : std::make_shared<StagingFile>(*this, id);
}

Result<std::string> StagingArea::save_damaged_copy() {
  std::string copy = format_text("{}.damaged-{:08x}", folder_, static_cast<std::uint32_t>(random_id()));
  FL_TRY(make_private_folder(copy));
  for (const auto& [id, staged] : recovered_) {
    const std::filesystem::path path = staged->path();
    if (::link(path.c_str(), (copy / path.filename()).c_str()) != 0 && errno != ENOENT) {
      return fail_errno("cannot fill {}", copy);
    }
  }
  return copy;
}

Result<std::shared_ptr<StagingFile>> StagingArea::create(Purpose purpose) {
  const std::uint64_t odd = (last_id_ += 2) | 1U;
  auto staged = std::make_shared<StagingFile>(*this, purpose == Purpose::journal ? odd : odd - 1);
  FL_TRY(with_free_space(0, [&] { return staged->open(O_CREAT | O_EXCL).transform([](const auto&) {}); }));
  return staged;
}

Result<> StagingArea::write(const Fd& file, std::string_view bytes, std::uint64_t offset) {
  return with_free_space(bytes.size(), [&] { return disk_.write(file, bytes, offset); });
}

Result<> StagingArea::with_free_space(std::uint64_t bytes, const std::function<Result<>()>& attempt) {
  Result<> outcome = attempt();
  while (failed_as(outcome, ErrorKind::no_space) && free_space_ && free_space_(bytes)) {
    outcome = attempt();
  }
  return outcome;
}

Result<> StagingArea::sync(const Fd& file) {
  const BlockingCall blocking;
  return disk_.sync(file);
}

Result<> StagingArea::sync_folder() {
  return sync(FL_TRY(open_file(folder_, O_RDONLY | O_DIRECTORY)));
}

void StagingArea::start_flush(const std::shared_ptr<StagingFile>& staged, std::uint64_t position,
                              std::uint64_t length) {
  run_in_background(staged, [=](const Fd& file) {
    ::sync_file_range(file.get(), static_cast<off_t>(position), static_cast<off_t>(length),
                      SYNC_FILE_RANGE_WRITE);
  });
}

void StagingArea::drop_page_cache(const std::shared_ptr<StagingFile>& staged, std::uint64_t position,
                                  std::uint64_t length) {
  run_in_background(staged, [=](const Fd& file) {
    ::posix_fadvise(file.get(), static_cast<off_t>(position), static_cast<off_t>(length),
                    POSIX_FADV_DONTNEED);
  });
}

/// A queued call doesn't keep its file from being deleted.
void StagingArea::run_in_background(std::weak_ptr<StagingFile> staged, std::function<void(const Fd&)> call) {
  const auto open = [this, weak = std::move(staged)] {
    const std::shared_ptr<StagingFile> alive = background_.stopping()() ? nullptr : weak.lock();
    return alive ? alive->open().value_or(nullptr) : nullptr;
  };
  std::ignore = background_.try_submit(Priority::prefetch, 1, [open, call = std::move(call)] {
    if (const StagingFile::SharedFd file = open()) {
      const BlockingCall blocking;
      call(*file);
    }
  });
}

StagingArea::Garbage StagingArea::take_garbage() {
  const MutexLock lock(mutex_);
  return std::exchange(garbage_, {});
}

void StagingArea::remove(const Garbage& garbage) {
  for (const auto& [id, bytes] : garbage) {
    const BlockingCall blocking;  // Freeing a large file takes seconds.
    ::unlink(path_of(id).c_str());
    count(0, bytes);
  }
}

void StagingArea::add_garbage(Garbage garbage) {
  const MutexLock lock(mutex_);
  garbage_.merge(garbage);
}

void StagingArea::count(std::uint64_t added, std::uint64_t removed) {
  total_bytes_ += added - removed;
  if (tenant_bytes_ != nullptr) {
    *tenant_bytes_ += added - removed;
  }
}

std::string StagingArea::path_of(std::uint64_t id) const {
  return format_text("{}/{}.{}", folder_, id, is_journal(id) ? "journal" : "bytes");
}

}  // namespace feedline::writing
