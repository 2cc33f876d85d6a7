// Encodes structs as CBOR, for programs of different releases. Structs are identified by name, and fields by
// name or position. A missing field has its default value. JSON would not do, since paths and environment
// variables needn't be UTF-8.

#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <variant>

#include "base/clock.h"
#include "base/result.h"

template <>
struct nlohmann::adl_serializer<feedline::Duration> {
  static void to_json(json& out, feedline::Duration value) { out = value.count(); }
  static void from_json(const json& in, feedline::Duration& value) {
    value = feedline::Duration(in.get<std::int64_t>());
  }
};

template <>
struct nlohmann::adl_serializer<feedline::WallTime> {
  static void to_json(json& out, feedline::WallTime value) { out = value.time_since_epoch(); }
  static void from_json(const json& in, feedline::WallTime& value) {
    value = feedline::WallTime(in.get<feedline::Duration>());
  }
};

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) { out = value ? json(*value) : json(); }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

/// Lists a struct's fields. It is found by argument-dependent lookup, so it can't be in an unnamed namespace.
#define FL_FIELDS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT

/// For a struct that is sent so often that its fields' names would be most of the cost. A later release may
/// only append fields.
#define FL_FIELDS_BY_POSITION(Type, ...)                                    \
  void to_json(nlohmann::json& out, const Type& value) {                    \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(FL_APPEND_FIELD, __VA_ARGS__)) \
  }                                                                         \
  void from_json(const nlohmann::json& in, Type& value) {                   \
    auto next = in.begin();                                                 \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(FL_TAKE_FIELD, __VA_ARGS__))   \
  }
#define FL_APPEND_FIELD(field) out.emplace_back(value.field);
#define FL_TAKE_FIELD(field) feedline::take_field(next, in.end(), value.field);

namespace feedline {

void take_field(nlohmann::json::const_iterator& next, const nlohmann::json::const_iterator& end,
                auto& field) {
  if (next != end) {
    (next++)->get_to(field);
  }
}

/// `names` are those of the variant's types, in their order.
template <class Variant>
std::string encode_named(const Variant& value, std::span<const std::string_view> names) {
  nlohmann::json fields;
  std::visit(
      [&]<class Type>(const Type& content) {
        if constexpr (!std::is_empty_v<Type>) {
          fields = content;
        }
      },
      value);
  std::string bytes;
  nlohmann::json::to_cbor(nlohmann::json::array({names[value.index()], std::move(fields)}), bytes);
  return bytes;
}

template <class Variant, std::size_t Index = 0>
Result<Variant> alternative_named(std::string_view name, const nlohmann::json& fields,
                                  std::span<const std::string_view> names) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    return fail(ErrorKind::not_found, "this release knows no message {}", printable(name));
  } else {
    using Type = std::variant_alternative_t<Index, Variant>;
    if (name != names[Index]) {
      return alternative_named<Variant, Index + 1>(name, fields, names);
    }
    if constexpr (std::is_empty_v<Type>) {
      return Type();
    } else {
      return fields.get<Type>();
    }
  }
}

/// Fails as `not_found` for a name that is none of these.
template <class Variant>
Result<Variant> decode_named(std::string_view bytes, std::span<const std::string_view> names) {
  try {
    const nlohmann::json envelope = nlohmann::json::from_cbor(bytes);
    return alternative_named<Variant>(envelope.at(0).get<std::string>(), envelope.at(1), names);
  } catch (const nlohmann::json::exception&) {
    return fail(ErrorKind::failed, "the message is malformed");
  }
}

}  // namespace feedline
