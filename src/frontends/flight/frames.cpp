#include "frontends/flight/frames.h"

#include <arrow/buffer.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/writer.h>
#include <google/protobuf/io/coded_stream.h>

#include "flight.pb.h"

namespace feedline::flight {
namespace {

using google::protobuf::io::CodedOutputStream;

/// The protobuf tag of the length-delimited field 1000, which is the body.
constexpr std::uint32_t kBodyTag = (1000U << 3U) | 2U;
constexpr std::array<char, 8> kPadding{};

Result<grpc::ByteBuffer> frame_of_payload(const arrow::ipc::IpcPayload& payload) {
  if (payload.body_length > INT32_MAX) {
    return fail(ErrorKind::too_large, "a row is larger than the 2 GiB that Flight carries");
  }
  wire::DataHead head;
  head.set_data_header(payload.metadata->ToString());
  std::vector<grpc::Slice> slices{head.SerializeAsString()};
  if (payload.body_length > 0) {
    std::array<std::uint8_t, 16> start{};
    std::uint8_t* end = CodedOutputStream::WriteTagToArray(kBodyTag, start.data());
    end = CodedOutputStream::WriteVarint64ToArray(payload.body_length, end);
    slices.emplace_back(start.data(), end - start.data());
  }
  using BufferPtr = std::shared_ptr<arrow::Buffer>;
  for (const BufferPtr& buffer : payload.body_buffers) {
    if (buffer && buffer->size() > 0) {
      slices.emplace_back(
          const_cast<std::uint8_t*>(buffer->data()), buffer->size(),
          [](void* owner) { delete static_cast<BufferPtr*>(owner); }, new BufferPtr(buffer));
      if (const std::size_t remainder = buffer->size() % kPadding.size(); remainder != 0) {
        slices.emplace_back(kPadding.data(), kPadding.size() - remainder);
      }
    }
  }
  return grpc::ByteBuffer(slices.data(), slices.size());
}

}  // namespace

Result<grpc::ByteBuffer> frame_of(const arrow::Schema& schema) {
  arrow::ipc::IpcPayload payload;
  FL_TRY(table::from_arrow(
      arrow::ipc::GetSchemaPayload(schema, {}, arrow::ipc::DictionaryFieldMapper(schema), &payload)));
  return frame_of_payload(payload);
}

Result<grpc::ByteBuffer> frame_of(const arrow::RecordBatch& batch) {
  arrow::ipc::IpcPayload payload;
  FL_TRY(table::from_arrow(arrow::ipc::GetRecordBatchPayload(batch, {}, &payload)));
  return frame_of_payload(payload);
}

}  // namespace feedline::flight
