#include "tables/readers/data_file_reader.h"

#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>

namespace feedline::table {

std::vector<Batch> slices_of(const Batch& batch) {
  const std::uint64_t bytes = arrow::util::ReferencedBufferSize(*batch).ValueOr(kBatchBytes);
  if (bytes <= 2 * kBatchBytes || batch->num_rows() <= 1) {
    return {batch};
  }
  std::vector<Batch> slices = slices_of(batch->Slice(0, batch->num_rows() / 2));
  slices.append_range(slices_of(batch->Slice(batch->num_rows() / 2)));
  return slices;
}

}  // namespace feedline::table
