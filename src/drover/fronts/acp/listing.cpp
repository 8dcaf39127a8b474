#include <drover/fronts/acp/content.hpp>
#include <drover/fronts/acp/listing.hpp>

#include <functional>

namespace drover::acp {
namespace {

constexpr std::size_t page_size = 100;

struct Listing {
  RequestHandle request;
  std::filesystem::path cwd{};
  std::string cursor{};
  /// By time and id, which is also the cursor. It has one more than a page if there is more.
  std::map<std::string, RawJson, std::greater<>> page{};

  void consider(const SessionInfo& session) {
    const auto time = format_time(session.updated);
    const auto place = time + '/' + session.id.value;
    const JsonView memo(session.memo.text);
    const auto real = JsonView(session.settings.text)["cwd"].text();
    if ((!cursor.empty() && place >= cursor) || (!cwd.empty() && cwd != real)) return;
    JsonWriter out;
    out.add("sessionId", session.id.value).add("updatedAt", time);
    out.add("cwd", memo["cwd"].is_string() ? memo["cwd"].text() : real);
    if (const auto title = memo["title"].text(); !title.empty()) out.add("title", title);
    if (!memo["folders"].items().empty()) out.add("additionalDirectories", memo["folders"].copy());
    page[place] = out.done();
    if (page.size() > page_size + 1) page.erase(std::prev(page.end()));
  }

  void answer() {
    JsonWriter out;
    if (page.size() > page_size) {
      page.erase(std::prev(page.end()));
      out.add("nextCursor", page.rbegin()->first);
    }
    std::vector<RawJson> sessions;
    sessions.reserve(page.size());
    for (const auto& entry : page) sessions.push_back(entry.second);
    request->reply(out.add("sessions", json_array(sessions)).done());
  }
};

void read_on(Link& link, const std::shared_ptr<Listing>& listing, SessionId after) {
  const ListSessions command{
      .after = std::move(after), .prefix = std::string(session_prefix), .without_tenants = true};
  link.send(listing->request, command,
            [&link, listing, limit = command.limit](const std::vector<SessionInfo>& sessions) {
              for (const auto& session : sessions) listing->consider(session);
              sessions.size() < limit ? listing->answer()
                                      : read_on(link, listing, sessions.back().id);
            });
}

}  // namespace

void list_sessions(Link& link, const RequestHandle& request) {
  const auto& params = request->params();
  const auto listing = std::make_shared<Listing>(Listing{request});
  if (params["cwd"].exists()) {
    listing->cwd = std::filesystem::weakly_canonical(read_folder(params["cwd"], "cwd"));
  }
  if (params["cursor"].exists()) {
    listing->cursor = params["cursor"].text();
    if (!listing->cursor.contains('/' + std::string(session_prefix)))
      refuse_params("`cursor` must be the `nextCursor` of an earlier list");
  }
  read_on(link, listing, {});
}

}  // namespace drover::acp
