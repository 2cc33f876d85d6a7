// Sends the changes as their turns come, and brings the ledger up to date with what became of each.

#pragma once

#include "write/upload/conditional_writer.h"
#include "write/upload/upload_queue.h"

namespace feedline::writing {

class Uploader {
 public:
  /// `view` is the ledger's.
  Uploader(Overlay& ledger, std::shared_ptr<View> view, UploadQueue& order, PartUploader& uploads);
  Uploader(Uploader&&) = delete;
  ~Uploader() { stop(); }

  /// What is on its way is left to the next start.
  void stop();

 private:
  void dispatch();
  void send(const std::shared_ptr<Change>& change);

  // These are called with the lock, and let go of it while they wait for the source.
  Result<> put(Lock& lock, Change& change, ConditionalWriter& delivery);
  Result<> remove(Lock& lock, Change& change, ConditionalWriter& delivery);
  Result<> put_attributes(Lock& lock, Change& change, ConditionalWriter& delivery);
  void rescue_orphans(Lock& lock, const OverlayEntry& name);

  // These need the lock.
  void note_published(OverlayEntry& name, SourceObject stored, const OverlayFile* file);
  void rebase(OverlayFile& file, std::uint64_t generation, Object object);
  void divert(Change& change, const PutResult& result);
  void note_salvage(Change& change, const PutResult& result);
  void note_failure(Change& change, const Error& error);

  Overlay& ledger_;
  const std::shared_ptr<View> view_;
  UploadQueue& order_;
  PartUploader& uploads_;
  Scheduler senders_;
  std::size_t running_ = 0;  // Guarded by the ledger's lock.
  std::jthread dispatcher_;
};

}  // namespace feedline::writing
