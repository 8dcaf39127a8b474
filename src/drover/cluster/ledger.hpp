#pragma once

#include <drover/cluster/stream.hpp>
#include <drover/messages/budget.hpp>

#include <mutex>

namespace drover::cluster {

/// The budgets that sessions share. Each worker keeps its own total of an account under a key of
/// its own, so no two contend, and a total that is stored twice counts once.
class Ledger {
 public:
  Ledger(Stream& spending, std::string worker, Now now = Clock::now)
      : spending_(spending), worker_(std::move(worker)), now_(std::move(now)) {}

  /// Takes this worker's total, and gives that of all. For one thread, as is `keep`.
  Spend total(const std::string& account, const Spend& here);

  /// Stores the totals that have changed.
  void keep();

  /// Any thread may pass on a message for the stream, which saves waiting for the next reading.
  void hear(const std::string& key, const std::string& data);

 private:
  struct Account {
    std::map<std::string, Spend> by_key;
    Time next_reading{};
  };

  Stream& spending_;
  std::string worker_;
  Now now_;
  std::mutex mutex_;
  std::map<std::string, Account> accounts_;
  std::map<std::string, Spend> changed_;
};

}  // namespace drover::cluster
