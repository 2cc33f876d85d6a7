#include <snappy.h>
#include <zlib.h>
#include <zstd.h>

#include "base/packing.h"
#include "fuzz/fuzz.h"
#include "tables/encodings/avro.h"
#include "tables/encodings/decompress.h"
#include "tables/encodings/row_bitmap.h"
#include "tables/request/condition.h"

namespace feedline::table {
namespace {

std::string avro_number(std::int64_t number) {
  std::string bytes;
  auto bits = static_cast<std::uint64_t>(number < 0 ? (-2 * number) - 1 : 2 * number);
  for (; bits >= 0x80; bits >>= 7U) {
    bytes += static_cast<char>(bits | 0x80U);
  }
  return bytes + static_cast<char>(bits);
}

std::string avro_text(const std::string& text) {
  return avro_number(std::ssize(text)) + text;
}

std::string crc_of(std::string_view bytes) {
  return pack(std::byteswap(
      static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()))));
}

std::string compressed(const std::string& codec, const std::string& bytes) {
  std::string out(bytes.size() + 100, '\0');
  if (codec == "snappy") {
    snappy::Compress(bytes.data(), bytes.size(), &out);
    return out + crc_of(bytes);
  }
  if (codec == "zstandard") {
    return out.substr(0, ZSTD_compress(out.data(), out.size(), bytes.data(), bytes.size(), 1));
  }
  uLongf size = out.size();
  compress(reinterpret_cast<Bytef*>(out.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()),
           bytes.size());
  return codec == "deflate" ? out.substr(2, size - 6) : bytes;
}

std::string avro_file(const std::string& schema, std::int64_t count, const std::string& records,
                      const std::string& codec = "null") {
  const std::string marker = "0123456789abcdef";
  return "Obj\1" + avro_number(2) + avro_text("avro.schema") + avro_text(schema) + avro_text("avro.codec") +
         avro_text(codec) + avro_number(0) + marker + avro_number(count) +
         avro_text(compressed(codec, records)) + marker;
}

Result<Json> records_in(const std::string& bytes) {
  Json records = Json::array();
  FL_TRY(FL_TRY(AvroFile::open(bytes)).for_each("partition", [&](const Json& record) {
    records.push_back(record);
    return Result<>();
  }));
  return records;
}

TEST(Fuzz, Avro) {
  const std::string schema = R"({"type":"record","name":"a.entry","fields":[
    {"name":"n","type":["null",{"type":"long"}]},{"name":"id","type":{"type":"fixed","name":"a.two","size":2}},
    {"name":"partition","type":{"type":"record","name":"p","fields":[{"name":"z","type":"two"},{"name":"y","type":"boolean"}]}},
    {"name":"list","type":{"type":"array","items":"float"}},{"name":"map","type":{"type":"map","values":"string"}}]})";
  const std::string record = avro_number(1) + avro_number(-300) + "abcd\1" + avro_number(-1) +
                             avro_number(4) + pack(std::bit_cast<std::uint32_t>(1.5F)) + avro_number(0) +
                             avro_number(1) + avro_text("k") + avro_text("v") + avro_number(0);
  const Json expected = {{"n", -300},
                         {"id", as_binary("ab")},
                         {"partition", {as_binary("cd"), true}},
                         {"list", {1.5}},
                         {"map", {{"k", "v"}}}};
  for (const char* codec : {"null", "deflate", "snappy", "zstandard"}) {
    const std::string valid = avro_file(schema, 2, record + record, codec);
    EXPECT_EQ(must(records_in(valid)), Json({expected, expected}));
    fuzz(
        valid,
        [](const std::string& bytes) {
          const std::size_t count = records_in(bytes).value_or(Json()).size();
          EXPECT_LT(count, 100U);
          return count > 0;
        },
        8);
    fuzz(
        compressed(codec, record),
        [&](const std::string& bytes) {
          const std::string expanded = decompress(codec, bytes, 64).value_or("");
          EXPECT_LE(expanded.size(), 64U);
          return expanded == record;
        },
        2);
  }
  fuzz(
      record,
      [&](const std::string& bytes) {
        const Result<Json> records = records_in(avro_file(schema, 1, bytes));
        EXPECT_EQ(records.value_or(Json{expected})[0].size(), 5U);
        return records.has_value();
      },
      4);
}

TEST(Avro, AFewBytesCanNotStandForEndlessWork) {
  EXPECT_FALSE(records_in(avro_file(R"("null")", INT64_MAX / 2, "")));
  EXPECT_FALSE(records_in(avro_file(R"({"type":"array","items":"null"})", 1, avro_number(INT64_MAX / 2))));
  EXPECT_FALSE(
      records_in(avro_file(R"({"type":"record","name":"r","fields":[{"name":"r","type":"r"}]})", 1, "")));
  EXPECT_FALSE(records_in(avro_file(std::string(100'000, '[') + std::string(100'000, ']'), 1, "")));
  for (const char* codec : {"deflate", "snappy", "zstandard"}) {
    EXPECT_FALSE(decompress(codec, compressed(codec, std::string(1'000'000, 'x')), 1000));
  }
}

TEST(Fuzz, DeletionVectors) {
  // A list, a run and a dense bitmap, and then a second 32 bits.
  RowBitmap positions;
  for (std::uint64_t index = 0; index < 5000; ++index) {
    for (const std::uint64_t position :
         {index % 7, 65'536 + index, 131'072 + (2 * index), (1UL << 32U) + (index % 2)}) {
      positions.add(position);
    }
  }
  const auto blob_of = [](const std::string& bitmap) {
    const std::string body = "\xD1\xD3\x39\x64" + bitmap;
    return pack(std::byteswap(static_cast<std::uint32_t>(body.size()))) + body + crc_of(body);
  };
  const RowRange all{.count = UINT64_MAX};
  const std::string bitmap = positions.serialize();
  const std::string valid = blob_of(bitmap);
  EXPECT_EQ(must(RowBitmap::parse_deletion_vector(valid)).count(all), 10'009U);
  fuzz(
      valid,
      [&](const std::string& blob) {
        const bool is_accepted = RowBitmap::parse_deletion_vector(blob).has_value();
        EXPECT_EQ(is_accepted, blob == valid);
        return is_accepted;
      },
      4);

  // The heads are what a reader has to trust, and they come with a right checksum.
  constexpr std::size_t kHeadBytes = 64;
  fuzz(bitmap.substr(0, kHeadBytes), [&](const std::string& head) {
    const Result<RowBitmap> read =
        RowBitmap::parse_deletion_vector(blob_of(head + bitmap.substr(kHeadBytes)));
    if (read) {
      const RowRange some{.first = 3, .count = 65'600};
      std::uint64_t seen = 0;
      read->for_each(some, [&](std::uint64_t) { ++seen; });
      EXPECT_EQ(seen, read->count(some));
    }
    return read.has_value();
  });
}

void expect_well_formed(const Condition& condition) {
  const bool is_series = condition.op == table::FilterOp::all || condition.op == table::FilterOp::any;
  EXPECT_EQ(is_series, condition.column.empty());
  EXPECT_EQ(is_series || condition.op == table::FilterOp::is_null,
            condition.literals.empty() && condition.other_column.empty());
  std::ranges::for_each(condition.operands, expect_well_formed);
}

TEST(Fuzz, Filters) {
  const std::string valid =
      R"(NOT (a.b >= -1.5e3 or "c d" not in ('it''s', 2)) and e is not null and 3 < f and g between 1 and 2 or h)";
  fuzz(valid, [](const std::string& text) {
    return parse_condition(text).transform(expect_well_formed).has_value();
  });
}

}  // namespace
}  // namespace feedline::table
