#include "write/staging/staging_area.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/fiber.h"
#include "base/random.h"

namespace feedline::writing {
namespace {

/// Journal segments have the odd IDs.
bool is_journal(std::uint64_t id) {
  return id % 2 == 1;
}

}  // namespace

StagingArea::~StagingArea() {
  end_recovery();
  for (const auto& [id, bytes] : garbage_) {
    total_bytes_ -= bytes;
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
  FL_TRY(staged->open(O_CREAT | O_EXCL));
  return staged;
}

Result<> StagingArea::sync(const Fd& file) {
  const BlockingCall blocking;
  return disk_.sync(file);
}

Result<> StagingArea::sync_folder() {
  return sync(FL_TRY(open_file(folder_, O_RDONLY | O_DIRECTORY)));
}

StagingArea::Garbage StagingArea::take_garbage() {
  const MutexLock lock(mutex_);
  return std::exchange(garbage_, {});
}

void StagingArea::remove(const Garbage& garbage) {
  for (const auto& [id, bytes] : garbage) {
    const BlockingCall blocking;  // Freeing a large file takes seconds.
    ::unlink(path_of(id).c_str());
    total_bytes_ -= bytes;
  }
}

void StagingArea::add_garbage(Garbage garbage) {
  const MutexLock lock(mutex_);
  garbage_.merge(garbage);
}

std::string StagingArea::path_of(std::uint64_t id) const {
  return format_text("{}/{}.{}", folder_, id, is_journal(id) ? "journal" : "bytes");
}

}  // namespace feedline::writing
