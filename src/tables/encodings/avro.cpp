#include "tables/encodings/avro.h"

#include <memory>

#include "base/units.h"
#include "tables/encodings/decompress.h"

namespace feedline::table {
namespace {

constexpr std::string_view kAvroMagic = "Obj\1";
constexpr std::size_t kMarkerBytes = 16;
constexpr std::uint64_t kMaxAvroBlockBytes = 256 * kMiB;
constexpr unsigned kMaxAvroDepth = 32;

/// Some values take no bytes, so a few bytes could expand to billions of values. The statistics of 10,000
/// columns fit within this limit.
constexpr std::uint64_t kMaxValuesPerRecord = 1'000'000;
constexpr std::uint64_t kMaxValuesPerByte = 16;

struct AvroType {
  enum class Category : std::uint8_t {
    null,
    boolean,
    integer,
    real32,
    real64,
    bytes,
    text,
    fixed,
    record,
    array,
    map,
    choice
  };
  Category category = Category::null;
  std::uint64_t size = 0;
  unsigned depth = 1;
  bool is_positional = false;
  std::vector<std::string> names;
  std::vector<std::shared_ptr<const AvroType>> children;
};

std::unexpected<Error> damaged_avro(std::string_view cause) {
  return fail(ErrorKind::failed, "its Avro is damaged: {}", cause);
}

/// Parses an Avro schema. A type's name is defined only once the type is complete, which rules out recursive
/// types.
class AvroSchema {
 public:
  using Type = std::shared_ptr<const AvroType>;
  using enum AvroType::Category;

  explicit AvroSchema(std::string_view positional) : positional_(positional) {
    for (const auto& [name, kind] : {std::pair("null", null),
                                     {"boolean", boolean},
                                     {"int", integer},
                                     {"long", integer},
                                     {"float", real32},
                                     {"double", real64},
                                     {"bytes", bytes},
                                     {"string", text}}) {
      named_[name] = std::make_shared<AvroType>(kind);
    }
  }

  Result<Type> parse(const Json& schema, std::string_view field_name = "") {
    if (schema.is_string()) {
      const auto found = named_.find(short_name(schema.get<std::string>()));
      return found != named_.end() ? Result<Type>(found->second) : damaged_avro("a type is unknown");
    }
    const std::string kind = json_string(schema, "type");
    AvroType type{.is_positional = field_name == positional_};
    if (schema.is_array()) {
      type.category = choice;
      for (const Json& branch : schema) {
        type.children.push_back(FL_TRY(parse(branch, field_name)));
      }
    } else if (kind == "record") {
      type.category = record;
      for (const Json& field : schema.at("fields")) {
        type.names.push_back(field.at("name"));
        type.children.push_back(FL_TRY(parse(field.at("type"), type.names.back())));
      }
    } else if (kind == "array" || kind == "map") {
      type.category = kind == "map" ? map : array;
      type.children.push_back(FL_TRY(parse(schema.at(kind == "map" ? "values" : "items"))));
    } else if (kind == "fixed" || kind == "enum") {
      type.category = kind == "enum" ? integer : fixed;
      type.size = schema.value("size", 0UL);
    } else {
      return parse(schema.at("type"), field_name);
    }
    for (const Type& part : type.children) {
      type.depth = std::max(type.depth, part->depth + 1);
    }
    if (type.depth > kMaxAvroDepth) {
      return fail(ErrorKind::too_large, "its Avro types are nested more than {} deep", kMaxAvroDepth);
    }
    return named_[short_name(json_string(schema, "name"))] = std::make_shared<AvroType>(std::move(type));
  }

 private:
  static std::string short_name(const std::string& name) { return name.substr(name.rfind('.') + 1); }

  const std::string_view positional_;
  std::map<std::string, Type> named_;
};

class AvroInput {
 public:
  explicit AvroInput(std::string_view bytes)
      : rest_(bytes), values_left_(kMaxValuesPerByte * (bytes.size() + 1)) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  Result<std::string_view> take(std::uint64_t count) {
    if (count > rest_.size()) {
      return damaged_avro("it ends early");
    }
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  /// A zigzag varint: seven bits in each byte, with the sign in the lowest bit.
  Result<std::int64_t> take_integer() {
    std::uint64_t bits = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(FL_TRY(take(1)).front());
      bits |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) {
        return static_cast<std::int64_t>((bits >> 1U) ^ -(bits & 1U));
      }
    }
    return damaged_avro("a number has no end");
  }

  Result<std::string_view> take_counted() { return take(FL_TRY(take_integer())); }

  /// The items of an array or a map come in blocks. A negative count is followed by the block's size.
  Result<> take_items(const std::function<Result<>()>& take_one) {
    while (const std::int64_t count = FL_TRY(take_integer())) {
      FL_TRY(count < 0 ? take_integer() : 0);
      for (std::int64_t left = count; left != 0; left += count < 0 ? 1 : -1) {
        FL_TRY(take_one());
      }
    }
    return {};
  }

  Result<Json> take_record(const AvroType& type) {
    record_values_ = 0;
    return take_value(type);
  }

 private:
  template <class Real>
  Result<Json> take_real() {
    Real value = 0;
    FL_TRY(take(sizeof(Real))).copy(reinterpret_cast<char*>(&value), sizeof(Real));
    return Json(value);
  }

  Result<Json> take_value(const AvroType& type) {
    if (values_left_-- == 0 || ++record_values_ > kMaxValuesPerRecord) {
      return damaged_avro("it has too many values");
    }
    using enum AvroType::Category;
    switch (type.category) {
      case null:
        return Json();
      case boolean:
        return Json(FL_TRY(take(1)).front() != 0);
      case integer:
        return Json(FL_TRY(take_integer()));
      case real32:
        return take_real<float>();
      case real64:
        return take_real<double>();
      case bytes:
        return take_counted().transform(as_binary);
      case fixed:
        return take(type.size).transform(as_binary);
      case text:
        return Json(FL_TRY(take_counted()));
      case choice: {
        const std::uint64_t branch = FL_TRY(take_integer());
        return branch < type.children.size() ? take_value(*type.children[branch])
                                             : damaged_avro("a union has no such branch");
      }
      case record:
        return take_fields(type);
      default:
        return take_collection(type);
    }
  }

  Result<Json> take_fields(const AvroType& type) {
    Json fields = type.is_positional ? Json::array() : Json::object();
    for (std::size_t index = 0; index < type.children.size(); ++index) {
      (type.is_positional ? fields[index] : fields[type.names[index]]) =
          FL_TRY(take_value(*type.children[index]));
    }
    return fields;
  }

  Result<Json> take_collection(const AvroType& type) {
    Json items = type.category == AvroType::Category::map ? Json::object() : Json::array();
    FL_TRY(take_items([&]() -> Result<> {
      Json& item = items.is_object() ? items[FL_TRY(take_counted())] : items.emplace_back();
      item = FL_TRY(take_value(*type.children.front()));
      return {};
    }));
    return items;
  }

  std::string_view rest_;
  std::uint64_t values_left_;
  std::uint64_t record_values_ = 0;
};

}  // namespace

Result<AvroFile> AvroFile::open(std::string_view bytes) {
  if (!bytes.starts_with(kAvroMagic)) {
    return fail(ErrorKind::failed, "it is no Avro file");
  }
  AvroInput input(bytes.substr(kAvroMagic.size()));
  AvroFile file;
  FL_TRY(input.take_items([&]() -> Result<> {
    const std::string key(FL_TRY(input.take_counted()));
    file.properties_[key] = FL_TRY(input.take_counted());
    return {};
  }));
  file.marker_ = FL_TRY(input.take(kMarkerBytes));
  file.blocks_ = input.rest();
  return file;
}

std::string_view AvroFile::property(const std::string& key) const {
  const auto found = properties_.find(key);
  return found == properties_.end() ? "" : found->second;
}

Result<> AvroFile::for_each(std::string_view positional,
                            const std::function<Result<>(const Json&)>& visit) const {
  return catch_exceptions([&]() -> Result<> {
    const auto type = FL_TRY(AvroSchema(positional).parse(FL_TRY(decode_json(property("avro.schema")))));
    const std::string_view codec = property("avro.codec").empty() ? "null" : property("avro.codec");
    for (AvroInput blocks(blocks_); !blocks.rest().empty();) {
      const std::uint64_t count = FL_TRY(blocks.take_integer());
      const std::string block = FL_TRY(decompress(codec, FL_TRY(blocks.take_counted()), kMaxAvroBlockBytes));
      if (FL_TRY(blocks.take(kMarkerBytes)) != marker_) {
        return damaged_avro("a block has a wrong marker");
      }
      AvroInput records(block);
      for (std::uint64_t index = 0; index < count; ++index) {
        FL_TRY(visit(FL_TRY(records.take_record(*type))));
      }
      if (!records.rest().empty()) {
        return damaged_avro("a block is longer than its records");
      }
    }
    return {};
  });
}

}  // namespace feedline::table
