// Reads JSON Lines, plain or compressed with gzip or zstd, with Arrow's parser.
#pragma once

#include "tables/readers/segmented_file.h"

namespace feedline::table {

/// The schema has the types that Arrow infers from all of the file.
Result<IndexedFile> index_json_lines(TableFiles& files, const TableFile& file, const Cancel& cancel);

/// The batches have these columns, with the types of the table.
Result<> read_json_segment(TableFiles& files, const TableFile& file, const Segment& segment,
                           const arrow::FieldVector& columns, const DecodedSink& sink, const Cancel& cancel);

/// Merges the inferred schemas of two parts of a table. Arrow takes text that looks like a time for one, so a
/// column that is a time in only one part is text.
Result<Schema> merge_json_schemas(const Schema& left, const Schema& right);

}  // namespace feedline::table
