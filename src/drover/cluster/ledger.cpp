#include <drover/cluster/ledger.hpp>
#include <drover/cluster/wire.hpp>
#include <drover/fleet/spending.hpp>
#include <drover/messages/text.hpp>

namespace drover::cluster {
namespace {

constexpr Duration reading_interval = std::chrono::seconds(5);

}  // namespace

Spend Ledger::total(const std::string& account, const Spend& here) {
  const auto prefix = digest(account) + '.';
  std::unique_lock lock(mutex_);
  auto& known = accounts_[prefix];
  if (auto& own = known.by_key[prefix + worker_]; encode(own) != encode(here))
    changed_[prefix + worker_] = own = here;
  if (now_() >= known.next_reading) {
    lock.unlock();
    for (const auto& key : spending_.keys(prefix)) {
      if (const auto last = spending_.last(key)) hear(key, last->data);
    }
    lock.lock();
    known.next_reading = now_() + reading_interval;
  }
  Spend sum;
  for (const auto& entry : known.by_key) sum = fleet::sum_of(sum, entry.second);
  return sum;
}

void Ledger::keep() {
  std::vector<Stream::Append> totals;
  for (const auto& [key, spend] : std::exchange(changed_, {}))
    totals.push_back({key, encode(spend)});
  settle(spending_, std::move(totals), now_);
}

void Ledger::hear(const std::string& key, const std::string& data) {
  const std::lock_guard lock(mutex_);
  const auto account = accounts_.find(key.substr(0, key.find('.') + 1));
  if (account == accounts_.end()) return;
  auto& spend = account->second.by_key[key];
  spend = fleet::most_of(spend, decode<Spend>(data));
}

}  // namespace drover::cluster
