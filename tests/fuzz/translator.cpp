// Whatever Codex writes during a turn, each event is one line of JSON that reads back as it was.

#include <drover/codex/translator.hpp>
#include <drover/messages/line_framer.hpp>

#include <cstdlib>

using namespace drover;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  codex::Translator translator;
  translator.begin({"t1"}, "T");
  std::vector<Event> events;
  LineFramer(size).feed(std::string(data, data + size) + '\n', [&](auto, std::string_view line) {
    const auto message = codex::parse_message(line);
    if (!message || translator.translate(*message) != codex::Translator::Signal::ended) return;
    events.push_back({translator.end()});
    translator.begin({"t2"}, "T");
  });
  translator.cut_off();
  events.push_back({translator.end()});

  auto output = translator.take_output();
  codex::model_input(output.history);
  events.insert(events.end(), output.events.begin(), output.events.end());
  for (const auto& event : events) {
    const auto line = to_json(event).text;
    if (line.contains('\n') || !is_utf8(line) || to_json(parse_event(line)).text != line)
      std::abort();
  }
  return 0;
}
