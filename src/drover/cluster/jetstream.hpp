#pragma once

#include <drover/cluster/nats.hpp>

#include <atomic>

namespace drover::cluster {

/// A cluster's streams, which it creates where they are missing. Calls block, and throw
/// `storage_error`.
class JetStream {
 public:
  explicit JetStream(const ClusterSettings& settings);

  Nats& nats() { return nats_; }

  /// In the cluster's own space.
  std::string subject(std::string_view rest) const;

  Stream& records() { return *records_; }  ///< See `SessionLog`.
  Stream& leases() { return *leases_; }    ///< See `Lease`.
  Stream& active() { return *active_; }    ///< Sessions that have an owner or unfinished turns.
  Stream& spending() { return *spending_; }
  Stream& queue() { return *queue_; }

  /// Has the queue's next message sent to `inbox`, or a status if none comes in time. It is given
  /// out again unless its `reply` gets a message.
  void pull(const std::string& inbox, Duration time);

  /// Makes leases so long. Throws `invalid_input` while workers hold them for another time.
  void set_lease(Duration length);

  /// From now on nothing is tried twice.
  void lose_patience() { is_patient_ = false; }

 private:
  class Named;

  /// Asks JetStream's API until it answers with success or with an error that will last.
  std::string ask(const std::string& subject, const std::string& body);

  /// The same, but it throws for any error but `tolerated`, for which it gives nothing.
  std::optional<std::string> call(const std::string& subject, const std::string& body,
                                  std::int64_t tolerated = 0);

  struct Shape;
  RawJson config(const Shape& shape, std::size_t replicas) const;
  std::unique_ptr<Stream> open(const Shape& shape);
  std::string stream_name(std::string_view kind) const;

  ClusterSettings settings_;
  Nats nats_;
  std::atomic<bool> is_patient_ = true;
  /// One question has run out of patience, so until there is an answer the others do not wait.
  std::atomic<bool> is_down_ = false;
  std::unique_ptr<Stream> records_;
  std::unique_ptr<Stream> leases_;
  std::unique_ptr<Stream> active_;
  std::unique_ptr<Stream> spending_;
  std::unique_ptr<Stream> queue_;
};

}  // namespace drover::cluster
