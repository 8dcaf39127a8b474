#include <drover/actors/fleet_protocol.hpp>
#include <drover/fleet/spending.hpp>
#include <drover/supervisors/tree.hpp>

namespace drover {
namespace {

using fleet::Time;

/// Keeps the accounts of the turns that run. The journal has every total, also of what other
/// processes have spent, and each charge reads it back.
class Treasurer {
 public:
  Treasurer(Self& self, const Services* services) : self_(self), journal_(services->journal) {}

  caf::behavior make_behavior() {
    return {
        [this](const Charge& charge) { on_charge(charge); },
        [this](const CheckTab& check) {
          if (check.opens) open(check.tab);
          store(check.tab, {}, answering(self_.promise<CheckTab>()));
        },
    };
  }

 private:
  using Key = std::pair<io::SessionKey, std::string>;

  /// Tabs may set one account different caps.
  struct Watchers {
    Caps caps;
    std::string whose;
    std::set<SharedTab> tabs;
  };

  struct Account {
    Spend spent;
    Time as_of;
    std::int64_t open_tabs = 0;
    std::vector<Watchers> watchers;
    Timer out_of_time;
  };

  static Key key_of(const BudgetAccount& account) { return {account.session, account.name}; }

  /// Adds the time that its open tabs have used since the last call.
  Account& current(Account& account) {
    const auto passed = std::chrono::floor<Duration>(self_.now() - account.as_of);
    account.spent.time += account.open_tabs * passed;
    account.as_of += passed;
    return account;
  }

  void open(const SharedTab& tab) {
    charged_until_[tab] = self_.now();
    for (const auto& given : tab->accounts) {
      auto& account = current(accounts_[key_of(given)]);
      ++account.open_tabs;
      const auto same = std::ranges::find(account.watchers, given.caps, &Watchers::caps);
      (same != account.watchers.end()
           ? *same
           : account.watchers.emplace_back(Watchers{given.caps, given.whose}))
          .tabs.insert(tab);
    }
  }

  void on_charge(const Charge& charge) {
    const auto& tab = charge.tab;
    const auto open = charged_until_.find(tab);
    const bool is_open = open != charged_until_.end();
    for (const auto& given : tab->accounts) {
      const auto found = accounts_.find(key_of(given));
      if (found == accounts_.end()) continue;
      auto& account = current(found->second);
      account.spent = fleet::sum_of(account.spent, charge.spend);
      if (is_open && charge.closes) {
        for (auto& watchers : account.watchers) watchers.tabs.erase(tab);
        --account.open_tabs;
      }
      account.open_tabs == 0 ? static_cast<void>(accounts_.erase(found)) : enforce(account);
    }
    auto spend = charge.spend;
    if (is_open) {
      spend.time = std::chrono::floor<Duration>(self_.now() - open->second);
      open->second += spend.time;
      if (charge.closes) charged_until_.erase(open);
    }
    store(tab, spend, [tab, is_open](const Result<Done>& within) {
      if (!is_open && !within.ok()) tell(tab->turn_actor, OverBudget{tab, within.error()});
    });
  }

  /// Calls `then` with whether the tab is still within its caps.
  void store(const SharedTab& tab, const Spend& spend, std::function<void(Result<Done>)> then) {
    journal_.submit(
        [accounts = tab->accounts, spend](io::Store& store) {
          std::vector<Spend> totals;
          totals.reserve(accounts.size());
          for (const auto& account : accounts)
            totals.push_back(store.add_spending(account.session, account.name, spend));
          return totals;
        },
        self_.callback([this, tab, then = std::move(then)](Result<std::vector<Spend>> totals) {
          then(totals.ok() ? adopt(*tab, totals.value()) : totals.error());
        }));
  }

  Result<Done> adopt(const Tab& tab, const std::vector<Spend>& totals) {
    Result<Done> within = Done{};
    for (std::size_t i = 0; i < totals.size(); ++i) {
      const auto& given = tab.accounts[i];
      auto spent = totals[i];
      if (const auto found = accounts_.find(key_of(given)); found != accounts_.end()) {
        auto& account = current(found->second);
        account.spent = spent = fleet::most_of(account.spent, spent);
        enforce(account);
      }
      if (auto error = fleet::exceeded(given.caps, spent, given.whose)) within = std::move(*error);
    }
    return within;
  }

  /// Each tab hears once of a cap that is reached.
  void enforce(Account& account) {
    auto time_left = Duration::max();
    std::erase_if(account.watchers, [&](const Watchers& watchers) {
      const auto error = fleet::exceeded(watchers.caps, account.spent, watchers.whose);
      if (!error && watchers.caps.time)
        time_left = std::min(time_left, *watchers.caps.time - account.spent.time);
      if (!error) return watchers.tabs.empty();
      for (const auto& tab : watchers.tabs) tell(tab->turn_actor, OverBudget{tab, *error});
      return true;
    });
    account.out_of_time = {};
    if (time_left == Duration::max()) return;
    account.out_of_time = self_.after(std::max(time_left / account.open_tabs, Duration(1)),
                                      [this, &account] { enforce(current(account)); });
  }

  Self& self_;
  io::Journal& journal_;
  std::map<Key, Account> accounts_;
  std::map<SharedTab, Time> charged_until_;  ///< The open ones.
};

}  // namespace

caf::actor spawn_treasurer(caf::actor_system& system, const Services& services) {
  return spawn<Treasurer>(system, &services);
}

}  // namespace drover
