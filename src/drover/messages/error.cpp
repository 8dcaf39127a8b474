#include <drover/messages/error.hpp>

#include <filesystem>

namespace drover {

bool Error::retryable() const {
  switch (code) {
    case ErrorCode::rate_limit_exceeded:
    case ErrorCode::server_overloaded:
    case ErrorCode::server_error:
    case ErrorCode::invalid_output:
    case ErrorCode::process_exited:
    case ErrorCode::request_timeout:
    case ErrorCode::stalled:
    case ErrorCode::session_busy:
    case ErrorCode::overloaded:
      return true;
    case ErrorCode::connection_failed:
      return !http_status || *http_status < 400 || *http_status >= 500 || *http_status == 408 ||
             *http_status == 429;
    default:
      return false;
  }
}

Error current_error() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.error();
  } catch (const std::filesystem::filesystem_error& error) {
    return {ErrorCode::storage_error, error.path1().string() + ": " + error.code().message()};
  } catch (const std::exception& error) {
    return {ErrorCode::internal_error, error.what()};
  } catch (...) {
    return {ErrorCode::internal_error, "an exception of an unknown type was thrown"};
  }
}

}  // namespace drover
