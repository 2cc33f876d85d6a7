#pragma once

#include "tables/columns/filter.h"

namespace parquet {
class FileMetaData;
}

namespace feedline::table {

/// What the statistics of one column chunk prove, as values of the type `wanted`. `stored` is the type that
/// the file's column is read as. Statistics that writers are known to get wrong are not used.
Result<ColumnBounds> bounds_in_chunk(const parquet::FileMetaData& footer, int group, int leaf,
                                     const Type& stored, const Type& wanted);

}  // namespace feedline::table
