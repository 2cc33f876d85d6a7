// The state machines of files and changes, their rows in the journal, and the shared multipart upload.
#include "base/packing.h"
#include "support/write_back.h"
#include "write/upload/multipart_upload.h"

namespace feedline::writing {
namespace {

TEST(PutEffect, ADenialAllowsCancellingButDoesNotForgetAnEarlierRequest) {
  Change change;
  change.on_failure(ErrorKind::unavailable);
  EXPECT_FALSE(change.was_sent());
  EXPECT_FALSE(change.may_be_cancelled());
  change.on_sent();
  EXPECT_EQ(change.effect, PutEffect::uncertain);
  change.on_failure(ErrorKind::denied);
  EXPECT_TRUE(change.was_sent());
  EXPECT_TRUE(change.may_be_cancelled());
  change.on_failure(ErrorKind::cancelled);
  EXPECT_EQ(change.effect, PutEffect::uncertain);
}

TEST(CommitState, IsJournaledAsTwoFlags) {
  const Scratch scratch;
  std::atomic<std::uint64_t> total = 0;
  StagingArea staging(scratch.path(), total);
  for (const CommitState commit_state : {CommitState::never, CommitState::accepted, CommitState::failed}) {
    OverlayFile file{.id = 7, .committed = 3, .commit_state = commit_state, .mode = 0644};
    JournalRows rows;
    rows.record(file);

    const std::uint32_t empty = 0;
    const std::uint64_t zero = 0;
    const std::string format_2 =
        pack('F', file.id, file.kind, empty, zero, empty, empty, zero, file.committed,
             commit_state == CommitState::never, commit_state == CommitState::failed, file.mode, zero, empty,
             CommitVeto::none, empty, empty, 0, 0, false, false);
    EXPECT_EQ(rows.text(), format_2 + pack(Owner(), zero));
    WorkspaceState state;
    must(apply_rows(rows.text(), state, staging));
    EXPECT_EQ(state.files.at(7)->commit_state, commit_state);
    WorkspaceState earlier;
    must(apply_rows(format_2, earlier, staging, 2));
    EXPECT_EQ(earlier.files.at(7)->commit_state, commit_state);
  }
}

TEST(MultipartUpload, UsesTheLatestSendingOfEachPartAndLeavesNothingAfterAnAbort) {
  MemoryBucket bucket;
  const std::unique_ptr<Source> source = bucket.source();
  const std::string first = noise(5 * kMiB);
  const std::string last = "end";
  MultipartUpload upload(source->writer(), {.key = "file"});
  must(upload.begin(never_cancel));
  must(upload.put_part(1, first.size(), payload_of("old"), never_cancel));
  must(upload.put_part(0, 0, payload_of(first), never_cancel));
  must(upload.put_part(1, first.size(), payload_of(last), never_cancel));
  must(upload.finish({.key = "file"}, 2, first.size() + last.size(), never_cancel));
  EXPECT_TRUE(bucket.contents() == (Contents{{"file", first + last}}));

  const std::string id = must(MultipartUpload(source->writer(), {.key = "left"}).begin(never_cancel));
  EXPECT_EQ(bucket.open_uploads(), 1);
  must(MultipartUpload(source->writer(), {.key = "left"}, id).abort(never_cancel));
  EXPECT_EQ(bucket.open_uploads(), 0);
}

}  // namespace
}  // namespace feedline::writing
