#include "volumes/build/resume_log.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/packing.h"
#include "crypto/hash.h"

namespace feedline::volume {

Result<ResumeLog> ResumeLog::open(const std::string& folder) {
  ResumeLog self;
  self.rows_file_ = FL_TRY(open_file(folder + "/pieces", O_RDWR | O_CREAT));
  self.packs_file_ = FL_TRY(open_file(folder + "/packs", O_RDWR | O_CREAT));
  const std::string bytes = FL_TRY(read_file(folder + "/packs", kGiB));
  std::string_view rest = bytes;
  while (const auto stored = unpack<StoredPack>(rest)) {
    if (stored->pack.first_piece != self.size_ || stored->end - self.size_ > kPackBytes / kBlockBytes ||
        self.checksum_of(*stored) != stored->checksum) {
      break;
    }
    self.packs_.push_back(*stored);
    self.size_ = stored->end;
  }
  if (::ftruncate(self.packs_file_.get(), static_cast<off_t>(self.packs_.size() * sizeof(StoredPack))) != 0) {
    return fail_errno("cannot write in {}", folder);
  }
  return self;
}

Result<> ResumeLog::add(const PieceRow& row) {
  return write_at(rows_file_, bytes_of(row), size_++ * sizeof(PieceRow));
}

Result<> ResumeLog::add(const Pack& pack, std::uint32_t end) {
  StoredPack stored{.pack = pack, .end = end};
  stored.checksum = FL_TRY(checksum_of(stored));
  FL_TRY(write_at(packs_file_, bytes_of(stored), packs_.size() * sizeof(StoredPack)));
  packs_.push_back(stored);
  return {};
}

Result<std::vector<ResumeLog::PieceRow>> ResumeLog::rows(std::uint32_t first, std::uint32_t end) const {
  std::vector<PieceRow> rows(end - first);
  FL_TRY(read_at(rows_file_, {reinterpret_cast<char*>(rows.data()), rows.size() * sizeof(PieceRow)},
                 first * sizeof(PieceRow)));
  return rows;
}

Result<std::uint64_t> ResumeLog::checksum_of(StoredPack stored) const {
  stored.checksum = 0;
  return hash64(pack(stored, FL_TRY(rows(stored.pack.first_piece, stored.end))));
}

}  // namespace feedline::volume
