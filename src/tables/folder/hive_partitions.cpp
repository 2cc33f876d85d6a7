#include "tables/folder/hive_partitions.h"

#include <arrow/api.h>

#include <cmath>

#include "tables/columns/field_metadata.h"

namespace feedline::table {
namespace {

using DistinctValues = std::set<std::string>;

constexpr std::string_view kHiveNull = "__HIVE_DEFAULT_PARTITION__";

bool is_digits(std::string_view text) {
  return !text.empty() && trim(text, "0123456789").empty();
}

/// Whether `parse` accepts every value, and gives no two of them the same result.
template <class Parse>
bool stay_distinct(const DistinctValues& values, const Parse& parse) {
  std::set<typename std::invoke_result_t<Parse, std::string>::value_type> parsed;
  return std::ranges::all_of(values, [&](const std::string& value) {
    const auto result = parse(value);
    return result && parsed.insert(*result).second;
  });
}

bool are_booleans(const DistinctValues& values) {
  return stay_distinct(values, [](const std::string& value) {
    const std::string word = lower_case(value);
    return word == "true" || word == "false" ? std::optional(word) : std::nullopt;
  });
}

/// A leading zero marks a code such as a postal code, except in months, days and hours of two digits.
template <class Integer>
bool are_integers(const DistinctValues& values) {
  const auto has_two_digits = [](const std::string& value) { return value.size() == 2 && is_digits(value); };
  const auto is_plain = [](const std::string& value) {
    const std::optional<Integer> number = parse_number<Integer>(value);
    return number && std::to_string(*number) == value;
  };
  return std::ranges::all_of(values, has_two_digits) || std::ranges::all_of(values, is_plain);
}

/// The digits after the point, without the exponent.
std::string_view fraction_of(std::string_view number) {
  const std::string_view mantissa = number.substr(0, number.find_first_of("eE"));
  return mantissa.contains('.') ? mantissa.substr(mantissa.find('.') + 1) : "";
}

std::string significant_digits(std::string_view number) {
  std::string digits(number.substr(0, number.find_first_of("eE")));
  std::erase_if(digits, [](char character) { return character == '-' || character == '.'; });
  return std::string(trim(digits, "0"));
}

/// Whether a program could have printed `number` as this text, and a double keeps all of its digits.
bool spells_double(std::string_view text, double number) {
  const std::string_view magnitude = text.substr(text.starts_with('-') ? 1 : 0);
  const std::string_view whole = magnitude.substr(0, magnitude.find_first_of(".eE"));
  // A text such as "1e5" is more often the start of a hash.
  const bool has_bare_exponent =
      whole.size() < magnitude.size() && magnitude.find_first_of(".+-") == std::string_view::npos;
  return is_digits(whole) && (whole.size() == 1 || !whole.starts_with('0')) && !has_bare_exponent &&
         significant_digits(text) == significant_digits(format_text("{}", number));
}

bool are_doubles(const DistinctValues& values) {
  bool has_fractions = false;
  bool has_trailing_zeros = false;
  std::set<std::size_t> scales;
  const bool all_parse = stay_distinct(values, [&](const std::string& value) -> std::optional<std::string> {
    const std::optional<double> number = parse_number<double>(value);
    if (!number || (std::isfinite(*number) && !spells_double(value, *number))) {
      return std::nullopt;
    }
    if (std::isfinite(*number)) {
      const std::string_view fraction = fraction_of(value);
      has_fractions = has_fractions || value.find_first_of(".eE") != std::string::npos;
      has_trailing_zeros = has_trailing_zeros || (fraction.size() > 1 && fraction.ends_with('0'));
      scales.insert(fraction.size());
    }
    return format_text("{}", *number);
  });
  // The prices 1.50 and 2.25 are numbers, but the versions 1.9 and 1.10 are not.
  return all_parse && has_fractions && (!has_trailing_zeros || scales.size() == 1);
}

Type type_for(const DistinctValues& values) {
  if (are_integers<std::int32_t>(values)) {
    return arrow::int32();
  }
  if (are_integers<std::int64_t>(values)) {
    return arrow::int64();
  }
  if (are_booleans(values)) {
    return arrow::boolean();
  }
  return are_doubles(values) ? arrow::float64() : arrow::utf8();
}

}  // namespace

Result<PartitionValues> HivePartitions::add(std::string_view folder) {
  PartitionValues partition_values;
  for (const std::string_view part : split(folder, '/')) {
    const std::size_t sign = part.find('=');
    if (sign == 0 || sign == std::string_view::npos) {
      continue;
    }
    const std::string name = percent_decode(part.substr(0, sign));
    const std::string text = percent_decode(part.substr(sign + 1));
    const Json value = text == kHiveNull ? Json() : Json(text);
    if (partition_values.contains(name) && partition_values[name] != value) {
      return fail(ErrorKind::failed, "the folder {} gives the column {} two values", printable(folder),
                  printable(name));
    }
    partition_values[name] = value;
    auto column = std::ranges::find(columns_, name, &Column::name);
    column = column != columns_.end() ? column : columns_.insert(column, {.name = name});
    if (!value.is_null()) {
      column->values.insert(text);
    }
  }
  return partition_values;
}

void HivePartitions::append_to(arrow::FieldVector& fields) const {
  for (const Column& column : columns_) {
    auto field = std::ranges::find(fields, column.name, &arrow::Field::name);
    if (field == fields.end()) {
      field = fields.insert(field, arrow::field(column.name, type_for(column.values)));
    }
    *field =
        (*field)->WithMergedMetadata(arrow::key_value_metadata({std::string(kPartitionKey)}, {column.name}));
  }
}

}  // namespace feedline::table
