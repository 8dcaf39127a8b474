#include <drover/messages/json.hpp>
#include <drover/messages/secrets.hpp>

#include <boost/algorithm/string/replace.hpp>

#include <algorithm>

namespace drover {

void Secrets::add(std::string_view secret) {
  const auto only = [&](std::string_view characters) {
    return secret.find_first_not_of(characters) == std::string_view::npos;
  };
  const bool word = secret.size() < 16 && only("abcdefghijklmnopqrstuvwxyz_");
  if (secret.size() < 8 || word || only("0123456789")) return;
  const auto quoted = json_string(secret).text;
  for (auto spelling : {quoted.substr(1, quoted.size() - 2), std::string(secret)}) {
    if (std::ranges::find(spellings_, spelling) == spellings_.end()) {
      spellings_.push_back(std::move(spelling));
    }
  }
}

bool Secrets::redact(std::string& text) const {
  bool found = false;
  for (const auto& secret : spellings_) {
    if (text.find(secret) == std::string::npos) continue;
    text = boost::algorithm::replace_all_copy(text, secret, "[redacted]");
    found = true;
  }
  return found;
}

}  // namespace drover
