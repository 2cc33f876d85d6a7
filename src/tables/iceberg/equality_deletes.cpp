#include "tables/iceberg/equality_deletes.h"

#include <arrow/api.h>

#include <set>

#include "base/packing.h"
#include "tables/columns/field_metadata.h"
#include "tables/parquet/parquet_file.h"

namespace feedline::table::iceberg {
namespace {

constexpr std::uint64_t kMaxEqualityBytes = 512 * kMiB;

/// The hash table's overhead for each key.
constexpr std::uint64_t kBytesPerKey = 72;

/// The field with that ID, wrapped in its enclosing structs without their other children. Null if there is no
/// such field.
Field pruned_to(const arrow::FieldVector& fields, const std::string& id) {
  for (const Field& field : fields) {
    if (property_of(*field, kIdKey) == id) {
      return arrow::is_nested(field->type()->id()) ? nullptr : field;
    }
    if (const Field inner =
            field->type()->id() == arrow::Type::STRUCT ? pruned_to(field->type()->fields(), id) : nullptr) {
      return field->WithType(arrow::struct_({inner}));
    }
  }
  return nullptr;
}

Result<Schema> key_schema(const TableMetadata& metadata, const std::vector<int>& ids) {
  arrow::FieldVector fields;
  for (const int id : ids) {
    Field field;
    for (auto schema = metadata.schemas.begin(); !field && schema != metadata.schemas.end(); ++schema) {
      field = pruned_to(*schema, std::to_string(id));
    }
    if (!field) {
      return fail(ErrorKind::failed, "equality deletes compare the field {}, which no schema has", id);
    }
    fields.push_back(has_timestamps_in(field, arrow::TimeUnit::MICRO) ? with_int96_in_microseconds(field)
                                                                      : field);
  }
  return fields.empty() ? fail(ErrorKind::failed, "equality deletes name no column")
                        : Result<Schema>(arrow::schema(fields));
}

/// Appends one value to a comparison key. Null equals null.
void append_value(const arrow::Array& column, std::int64_t row, std::string& key) {
  const arrow::ArrayData& data = *column.data();
  key += column.IsNull(row) ? '0' : '1';
  if (column.IsNull(row)) {
    return;
  }
  if (column.type_id() == arrow::Type::BOOL) {
    key += dynamic_cast<const arrow::BooleanArray&>(column).Value(row) ? '1' : '0';
  } else if (arrow::is_binary_like(column.type_id())) {
    const std::string_view text = dynamic_cast<const arrow::BinaryArray&>(column).GetView(row);
    key.append(pack(static_cast<std::uint32_t>(text.size()))).append(text);
  } else {
    const int width = data.type->byte_width();
    key.append(data.GetValues<char>(1, (data.offset + row) * width), width);
  }
}

}  // namespace

Result<> EqualityDeletes::add(const ContentFile& deletes) {
  DataFile data = deletes.data;
  data.file = FL_TRY(files_.stat(data.file, cancel_));
  return for_each_key(data, deletes.equality_ids, [&](const std::string& key, std::uint64_t) -> Result<> {
    const MutexLock lock(mutex_);
    DeletedKeys& keys = partitions_[deletes.partition][deletes.equality_ids];
    const auto [entry, is_new] = keys.latest.try_emplace(key, deletes.sequence);
    entry->second = std::max(entry->second, deletes.sequence);
    keys.latest_of_all = std::max(keys.latest_of_all, deletes.sequence);
    bytes_ += is_new ? key.size() + kBytesPerKey : 0;
    if (bytes_ > kMaxEqualityBytes) {
      return fail(ErrorKind::too_large, "its equality deletes take more than {} of memory. Compact the table",
                  format_size(kMaxEqualityBytes));
    }
    return {};
  });
}

Result<> EqualityDeletes::find_in(const ContentFile& data, RowBitmap& deleted) const {
  for (const std::string& partition : std::set<std::string>{"", data.partition}) {
    const auto found = partitions_.find(partition);
    if (found == partitions_.end()) {
      continue;
    }
    for (const auto& [ids, keys] : found->second) {
      const auto look_up = [&](const std::string& key, std::uint64_t position) {
        if (const auto entry = keys.latest.find(key);
            entry != keys.latest.end() && entry->second > data.sequence) {
          deleted.add(position);
        }
        return Result<>();
      };
      FL_TRY(keys.latest_of_all > data.sequence ? for_each_key(data.data, ids, look_up) : Result<>());
    }
  }
  return {};
}

Result<> EqualityDeletes::for_each_key(const DataFile& data, const std::vector<int>& ids,
                                       const KeyVisitor& visit) const {
  const Schema schema = FL_TRY(key_schema(metadata_, ids));
  return FL_TRY(ParquetFile::open(files_, data, cancel_))
      .scan_all(schema, [&](const Batch& batch, RowRange positions) -> Result<bool> {
        arrow::ArrayVector columns = batch->columns();
        for (Array& column : columns) {
          while (const auto* outer = dynamic_cast<const arrow::StructArray*>(column.get())) {
            column = FL_TRY(from_arrow(outer->GetFlattenedField(0)));
          }
        }
        std::string key;
        for (std::int64_t row = 0; row < batch->num_rows(); ++row) {
          key.clear();
          std::ranges::for_each(columns, [&](const Array& column) { append_value(*column, row, key); });
          FL_TRY(visit(key, positions.first + row));
        }
        return true;
      });
}

}  // namespace feedline::table::iceberg
