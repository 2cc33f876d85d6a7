#include "tables/columns/arrow_types.h"

namespace feedline::table {
namespace {

struct FeedlineErrorDetail : arrow::StatusDetail {
  explicit FeedlineErrorDetail(Error cause) : error(std::move(cause)) {}
  [[nodiscard]] const char* type_id() const override { return "feedline"; }
  [[nodiscard]] std::string ToString() const override { return ""; }

  Error error;
};

}  // namespace

arrow::Status to_arrow_status(const Result<>& result) {
  return result ? arrow::Status()
                : arrow::Status(arrow::StatusCode::IOError, result.error().message,
                                std::make_shared<FeedlineErrorDetail>(result.error()));
}

Result<> from_arrow(const arrow::Status& status) {
  if (status.ok()) {
    return {};
  }
  if (const auto* detail = dynamic_cast<const FeedlineErrorDetail*>(status.detail().get())) {
    return std::unexpected(detail->error);
  }
  return fail(ErrorKind::failed, "{}", trim(status.message().substr(0, status.message().find('\n'))));
}

}  // namespace feedline::table
