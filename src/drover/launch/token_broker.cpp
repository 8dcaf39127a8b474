#include <drover/io/http.hpp>
#include <drover/io/log.hpp>
#include <drover/io/workers.hpp>
#include <drover/launch/token_broker.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::size_t max_refreshes = 4;  // At once, of different logins.
constexpr std::size_t max_request_bytes = 64U << 10U;

/// For so long, an outcome holds for all who ask. A thread that was refused with the old token may
/// offer the new refresh token, which its neighbour has just read. Codex tries for longer than
/// this.
constexpr Duration settling = std::chrono::seconds(2);

/// After 401 Codex gives up until the file changes; after 503 it tries again.
io::HttpResponse response_for(Renewal renewal) {
  if (renewal == Renewal::refused) return {401, "{}"};
  const auto* message = renewal == Renewal::done ? "the login has new tokens; trying again"
                                                 : "the login could not be refreshed";
  return {503, JsonWriter().add("error", JsonWriter().add("message", message).done()).done().text};
}

}  // namespace

class TokenBroker::State {
 public:
  explicit State(fs::path folder)
      : folder_(std::move(folder)),
        server_(loop_, {.max_body_bytes = max_request_bytes},
                {[](const io::HttpRequest&) { return std::optional<io::HttpResponse>(); },
                 [this](const io::HttpRequest& request, const auto& responder) {
                   serve(request, responder);
                 },
                 [](unsigned status, const auto&) { return io::HttpResponse{status}; }}) {
    loop_.call([this] { server_.start(); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    loop_.call([this] { server_.close(); });
    workers_.reset();
    loop_.join();
  }

  std::string url_for(const fs::path& file, Refresher refresher) {
    std::string target;
    loop_.call([&] {
      auto found = std::ranges::find(logins_, file, [](const auto& x) { return x.second.file; });
      if (found == logins_.end()) {
        found =
            logins_.emplace("/" + random_name() + random_name(), Login{file, std::move(refresher)})
                .first;
      }
      target = found->first;
    });
    return server_.url() + target;
  }

 private:
  struct Login {
    fs::path file;
    Refresher refresher;
    std::vector<std::shared_ptr<io::Responder>> waiting{};
    std::string offered{};  ///< The refresh token that `outcome` is about.
    Renewal outcome = Renewal::done;
    Clock::time_point settled{};
  };

  void serve(const io::HttpRequest& request, const std::shared_ptr<io::Responder>& responder) {
    const auto found = logins_.find(request.target);
    if (found == logins_.end()) return responder->respond({404});
    auto& login = found->second;
    auto offered = JsonView(trim(request.body))["refresh_token"].text();
    if (Clock::now() < login.settled &&
        (login.outcome == Renewal::done || offered == login.offered))
      return responder->respond(response_for(login.outcome));
    login.waiting.push_back(responder);
    if (login.waiting.size() > 1) return;
    login.offered = offered;
    workers_->post([this, &login, offered = std::move(offered)] {
      loop_.post([&login, outcome = renew(login, offered)] {
        login.outcome = outcome;
        login.settled = Clock::now() + settling;
        for (const auto& waiter : std::exchange(login.waiting, {}))
          waiter->respond(response_for(outcome));
      });
    });
  }

  Renewal renew(const Login& login, const std::string& offered) const {
    auto outcome = attempt([&] {
      return renew_login(login.file, offered, folder_ / digest(login.file.string()),
                         login.refresher);
    });
    if (outcome.ok()) return outcome.value();
    io::log_error(fmt::format("cannot refresh the login in {}: {}", login.file.string(),
                              outcome.error().message));
    return Renewal::unavailable;
  }

  fs::path folder_;
  io::Loop loop_;
  io::HttpServer server_;
  std::map<std::string, Login> logins_;  ///< By target. It changes on the loop's thread alone.
  std::unique_ptr<io::Workers> workers_ = std::make_unique<io::Workers>(max_refreshes);
};

TokenBroker::TokenBroker(fs::path folder) : state_(std::make_unique<State>(std::move(folder))) {}

TokenBroker::~TokenBroker() = default;

std::string TokenBroker::url_for(const fs::path& login, Refresher refresher) {
  return state_->url_for(login, std::move(refresher));
}

}  // namespace drover::launch
