// The state as rows of the journal. docs/disk-formats.md has the layout.

#pragma once

#include "write/journal/journal.h"
#include "write/state/workspace_state.h"

namespace feedline::writing {

/// Collects rows. Each gives the whole state of one thing, so a later row replaces an earlier one.
class JournalRows {
 public:
  /// Without its layers.
  void record(const OverlayFile& file);

  /// Without its extents.
  void record(const OverlayFile& file, const WriteLayer& layer);
  void record(const OverlayFile& file, const WriteLayer& layer, std::uint64_t offset,
              const StagedExtent& extent);
  void record(const StagingFile& staged, const ChecksummedRanges& ranges);
  /// The range is no longer local.
  void record(const StagingFile& staged, const SpilledRange& range);
  void record_with_checksums(const OverlayFile& file, const WriteLayer& layer, std::uint64_t offset,
                             const StagedExtent& extent);
  void record(const OverlayEntry& entry);
  void record(const Change& change);
  void record(const PendingUpload& upload);

  /// With its layers, their extents and their checksums.
  void record_with_layers(const OverlayFile& file);
  void record_notices(const WorkspaceState& state);
  void record_all(const WorkspaceState& state);

  void record_removal(const OverlayFile& file);
  void record_removal(const OverlayFile& file, const WriteLayer& layer);
  void record_removal(const OverlayEntry& entry);
  void record_removal(const Change& change);
  void record_removal(const PendingUpload& upload);

  [[nodiscard]] const std::string& text() const { return text_; }

  void append(const JournalRows& later) { text_ += later.text_; }

 private:
  std::string text_;
};

/// Applies rows to the state, and fails for malformed ones. The fields that are not journaled stay unset.
Result<> apply_rows(std::string_view rows, WorkspaceState& state, StagingArea& staging,
                    std::uint32_t format = Journal::kFormat);

}  // namespace feedline::writing
