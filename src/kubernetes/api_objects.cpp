#include "kubernetes/api_objects.h"

#include <cmath>

#include "base/dates.h"

namespace feedline::kubernetes {

const Json& condition_of(const Json& object, std::string_view type) {
  for (const Json& condition : at(object, "status", "conditions")) {
    if (text_at(condition, "type") == type) {
      return condition;
    }
  }
  return at(object, "");
}

Json condition_for(const Json& object, const StatusCondition& condition) {
  const Json& old = condition_of(object, condition.type);
  const char* status = condition.is_true ? "True" : "False";
  return {{"type", condition.type},
          {"status", status},
          {"reason", condition.reason},
          {"message", condition.message},
          {"lastTransitionTime", text_at(old, "status") == status
                                     ? text_at(old, "lastTransitionTime")
                                     : format_date(WallClock::now(), DateForm::iso)}};
}

Json owned_by(const Json& owner, const char* api_version) {
  return Json::array({{{"apiVersion", api_version},
                       {"kind", at(owner, "kind")},
                       {"name", name_of(owner)},
                       {"uid", at(owner, "metadata", "uid")},
                       {"controller", true}}});
}

std::optional<double> parse_quantity(const Json& quantity) {
  constexpr std::string_view kPowers = "num kMGTPE";
  const std::string whole = text_of(quantity);
  std::string_view digits = whole;
  const bool is_binary = digits.ends_with('i');
  digits.remove_suffix(is_binary ? 1 : 0);
  const std::size_t suffix =
      digits.empty() ? std::string_view::npos : kPowers.find(digits.ends_with('K') ? 'k' : digits.back());
  const bool has_suffix = suffix != std::string_view::npos;
  digits.remove_suffix(has_suffix ? 1 : 0);
  const double power = has_suffix ? static_cast<double>(suffix) - static_cast<double>(kPowers.find(' ')) : 0;
  const std::optional<double> number = parse_number<double>(digits);
  if (!number || !std::isfinite(*number) || *number < 0 || (is_binary && power <= 0)) {
    return std::nullopt;
  }
  return power < 0 ? *number / std::pow(1000, -power) : *number * std::pow(is_binary ? 1024 : 1000, power);
}

}  // namespace feedline::kubernetes
