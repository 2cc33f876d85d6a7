// Reads Arrow's IPC formats: the stream, which Hugging Face's `datasets` saves, and the file, also called
// Feather.
#pragma once

#include "tables/readers/segmented_file.h"

namespace feedline::table {

Result<IndexedFile> index_arrow(TableFiles& files, const DataFile& data, const Cancel& cancel);

/// The batches have the file's columns. They may go on past the segment, so `sink` has to stop.
Result<> read_arrow_segment(TableFiles& files, const DataFile& data, const Segment& segment,
                            const DecodedSink& sink, const Cancel& cancel);

}  // namespace feedline::table
