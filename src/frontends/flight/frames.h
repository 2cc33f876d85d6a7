// Encodes Flight's FlightData messages. A batch's buffers are handed to gRPC without a copy.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "tables/columns/arrow_types.h"

namespace feedline::flight {

Result<grpc::ByteBuffer> frame_of(const arrow::Schema& schema);
Result<grpc::ByteBuffer> frame_of(const arrow::RecordBatch& batch);

}  // namespace feedline::flight
