#include "tables/request/condition.h"

#include <algorithm>
#include <array>

#include "base/units.h"

namespace feedline::table {
namespace {

constexpr std::size_t kMaxFilterBytes = 64 * kKiB;
constexpr unsigned kMaxFilterDepth = 64;
constexpr std::size_t kShownFilterBytes = 24;

struct Comparison {
  std::string_view symbol;
  FilterOp op;
  FilterOp mirrored;
  bool is_negated = false;
};

/// Each symbol is listed before the symbols that are a prefix of it.
constexpr std::array kComparisons =
    std::to_array<Comparison>({{"==", FilterOp::equal, FilterOp::equal},
                               {"=", FilterOp::equal, FilterOp::equal},
                               {"!=", FilterOp::equal, FilterOp::equal, true},
                               {"<>", FilterOp::equal, FilterOp::equal, true},
                               {"<=", FilterOp::less_equal, FilterOp::greater_equal},
                               {">=", FilterOp::greater_equal, FilterOp::less_equal},
                               {"<", FilterOp::less, FilterOp::greater},
                               {">", FilterOp::greater, FilterOp::less}});

bool is_word_character(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_' || character < 0;
}

Condition negated(Condition condition) {
  if (condition.op == FilterOp::all || condition.op == FilterOp::any) {
    condition.op = condition.op == FilterOp::all ? FilterOp::any : FilterOp::all;
    std::ranges::transform(condition.operands, condition.operands.begin(),
                           [](Condition& part) { return negated(std::move(part)); });
  } else {
    condition.is_negated = !condition.is_negated;
  }
  return condition;
}

class ConditionParser {
 public:
  explicit ConditionParser(std::string_view text) : rest_(text) {}

  Result<Condition> parse() {
    Condition condition = FL_TRY(take_series(FilterOp::any, 0));
    return trim(rest_).empty() ? Result<Condition>(std::move(condition)) : expected("`and`, `or` or the end");
  }

 private:
  [[nodiscard]] std::unexpected<Error> expected(std::string_view what) const {
    return fail(ErrorKind::usage, "expected {} at {}", what,
                trim(rest_).empty() ? "the end" : printable(trim(rest_).substr(0, kShownFilterBytes)));
  }

  bool take_symbol(std::string_view symbol) {
    rest_ = trim(rest_);
    const bool is_there = rest_.starts_with(symbol);
    rest_.remove_prefix(is_there ? symbol.size() : 0);
    return is_there;
  }

  std::string_view peek_word() {
    rest_ = trim(rest_);
    return rest_.substr(0, std::ranges::find_if_not(rest_, is_word_character) - rest_.begin());
  }

  bool take_word(std::string_view word) {
    const bool is_there = lower_case(peek_word()) == word;
    rest_.remove_prefix(is_there ? word.size() : 0);
    return is_there;
  }

  /// The opening quote has already been consumed. A doubled quote stands for one quote.
  Result<std::string> take_quoted(char quote) {
    for (std::string text;;) {
      const std::size_t end = rest_.find(quote);
      if (end == std::string_view::npos) {
        return fail(ErrorKind::usage, "a {} is never closed", quote);
      }
      text += rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      if (!rest_.starts_with(quote)) {
        return text;
      }
      text += quote;
      rest_.remove_prefix(1);
    }
  }

  /// Returns nothing if the next token is not a literal.
  Result<std::optional<Literal>> try_take_literal() {
    const std::string word = lower_case(peek_word());
    if (word == "date" || word == "time" || word == "timestamp") {
      rest_.remove_prefix(trim(rest_.substr(word.size())).starts_with('\'') ? word.size() : 0);
    } else if (word == "true" || word == "false") {
      rest_.remove_prefix(word.size());
      return Literal{LiteralKind::boolean, word};
    } else if (word == "null") {
      return fail(ErrorKind::usage, "nothing equals null. Write `is null` or `is not null`");
    }
    if (take_symbol("'")) {
      return Literal{LiteralKind::text, FL_TRY(take_quoted('\''))};
    }
    const std::string_view number = rest_.substr(rest_.starts_with('+') ? 1 : 0);
    double value = 0;
    const char* end = std::from_chars(number.begin(), number.end(), value).ptr;
    if (end == number.begin() || std::isalpha(static_cast<unsigned char>(end[-1])) != 0 ||
        (end != number.end() && is_word_character(*end))) {
      return std::nullopt;
    }
    rest_ = {end, number.end()};
    return Literal{LiteralKind::number, {number.begin(), end}};
  }

  Result<Literal> take_literal() {
    const std::optional<Literal> literal = FL_TRY(try_take_literal());
    return literal ? Result<Literal>(*literal) : expected("a number, true, false or text in single quotes");
  }

  Result<ColumnPath> take_column() {
    ColumnPath path;
    do {
      const std::string_view word = peek_word();
      if (rest_.starts_with('"') || rest_.starts_with('`')) {
        path.push_back(FL_TRY(take_quoted(std::exchange(rest_, rest_.substr(1)).front())));
      } else if (word.empty() || lower_case(word) == "and" || lower_case(word) == "or") {
        return expected("a column or a value");
      } else {
        path.emplace_back(word);
        rest_.remove_prefix(word.size());
      }
    } while (take_symbol("."));
    return path;
  }

  const Comparison* take_comparison() {
    const auto* found =
        std::ranges::find_if(kComparisons, [&](const Comparison& one) { return take_symbol(one.symbol); });
    return found == kComparisons.end() ? nullptr : found;
  }

  /// Parses operands joined by `or` (for `any`) or by `and` (for `all`). `and` binds more tightly.
  Result<Condition> take_series(FilterOp op, unsigned depth) {
    Condition series{.op = op};
    do {
      series.operands.push_back(
          FL_TRY(op == FilterOp::any ? take_series(FilterOp::all, depth) : take_factor(depth)));
    } while (take_word(op == FilterOp::any ? "or" : "and"));
    return series.operands.size() == 1 ? std::move(series.operands.front()) : std::move(series);
  }

  Result<Condition> take_factor(unsigned depth) {
    if (depth > kMaxFilterDepth) {
      return fail(ErrorKind::usage, "it is nested more than {} deep", kMaxFilterDepth);
    }
    if (take_word("not")) {
      return take_factor(depth + 1).transform(negated);
    }
    if (take_symbol("(")) {
      Condition inner = FL_TRY(take_series(FilterOp::any, depth + 1));
      return take_symbol(")") ? Result<Condition>(std::move(inner)) : expected("`)`");
    }
    if (const std::optional<Literal> literal = FL_TRY(try_take_literal())) {
      const Comparison* comparison = take_comparison();
      if (comparison == nullptr) {
        return expected("a comparison");
      }
      ColumnPath column = FL_TRY(take_column());
      return Condition{.op = comparison->mirrored,
                       .is_negated = comparison->is_negated,
                       .column = std::move(column),
                       .literals = {*literal}};
    }
    return take_predicate({.column = FL_TRY(take_column())});
  }

  Result<Condition> take_predicate(Condition condition) {
    if (const Comparison* comparison = take_comparison()) {
      condition.op = comparison->op;
      condition.is_negated = comparison->is_negated;
      if (const std::optional<Literal> literal = FL_TRY(try_take_literal())) {
        condition.literals.push_back(*literal);
      } else {
        condition.other_column = FL_TRY(take_column());
      }
      return condition;
    }
    if (take_word("is")) {
      condition.op = FilterOp::is_null;
      condition.is_negated = take_word("not");
      return take_word("null") ? Result<Condition>(std::move(condition)) : expected("`null`");
    }
    if (take_word("not")) {
      return take_set(std::move(condition)).transform(negated);
    }
    const std::string word = lower_case(peek_word());
    if (!rest_.empty() && !rest_.starts_with(')') && word != "and" && word != "or") {
      return take_set(std::move(condition));
    }
    condition.op = FilterOp::equal;
    condition.literals.push_back({LiteralKind::boolean, "true"});
    return condition;
  }

  Result<Condition> take_set(Condition condition) {
    if (take_word("between")) {
      Condition range{.operands = {condition, condition}};
      range.operands[0].op = FilterOp::greater_equal;
      range.operands[0].literals.push_back(FL_TRY(take_literal()));
      range.operands[1].op = FilterOp::less_equal;
      range.operands[1].literals.push_back(FL_TRY(take_word("and") ? take_literal() : expected("`and`")));
      return range;
    }
    if (!take_word("in")) {
      return expected("a comparison, `in`, `between` or `is null`");
    }
    if (!take_symbol("(")) {
      return expected("`(`");
    }
    condition.op = FilterOp::in;
    do {
      condition.literals.push_back(FL_TRY(take_literal()));
    } while (take_symbol(","));
    return take_symbol(")") ? Result<Condition>(std::move(condition)) : expected("`,` or `)`");
  }

  std::string_view rest_;
};

}  // namespace

Result<Condition> parse_condition(std::string_view text) {
  if (text.size() > kMaxFilterBytes) {
    return fail(ErrorKind::usage, "it is longer than the limit of {}", format_size(kMaxFilterBytes));
  }
  return trim(text).empty() ? Condition() : ConditionParser(text).parse();
}

}  // namespace feedline::table
