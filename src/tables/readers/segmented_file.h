// Arrow IPC and JSON Lines have no footer that says how many rows lie where. So the planner reads such a file
// once, and cuts it into segments, which then serve as its row groups.
#pragma once

#include "tables/columns/schema_evolution.h"
#include "tables/readers/data_file_reader.h"

namespace feedline::table {

/// Returns whether to go on.
using DecodedSink = std::function<Result<bool>(const Batch& batch)>;

/// Collects a file's segments while the file is read from its start.
class Segmenter {
 public:
  /// `start` is where the first batch begins.
  explicit Segmenter(std::uint64_t start) : end_(start) {}

  /// Adds a batch that ends at `end` in the file. `may_cut` says whether it can be decoded without those
  /// before.
  void add(std::uint64_t rows, std::uint64_t decoded_bytes, std::uint64_t end, bool may_cut);
  std::vector<Segment> take() { return std::move(segments_); }

 private:
  std::vector<Segment> segments_;
  std::uint64_t end_;
  int batches_ = 0;
};

struct IndexedFile {
  Schema schema;
  std::vector<Segment> segments;
};

/// The constructor's arguments must outlive it.
class SegmentedFile final : public DataFileReader {
 public:
  SegmentedFile(TableFiles& files, const DataFile& data, const Cancel& cancel);

  [[nodiscard]] Result<std::uint64_t> estimate_bytes(int group, const Schema& wanted) const override;
  [[nodiscard]] Result<std::vector<ByteRange>> ranges_of(int group, const Schema& wanted) const override;
  Result<> scan(int group, const Schema& wanted, const Visitor& visit) override;

 private:
  TableFiles& files_;
  const DataFile& data_;
  const Cancel& cancel_;
};

}  // namespace feedline::table
