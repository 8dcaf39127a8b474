// The commands that run no session.

#include <drover/engine/engine.hpp>
#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/io/url.hpp>
#include <drover/messages/backends.hpp>

#include <fmt/format.h>

namespace drover::cli {
namespace {

RawJson features_by_backend() {
  JsonWriter out;
  for (const auto backend : {Backend::app_server, Backend::exec}) {
    std::vector<std::string> names;
    for (const auto& support : backend_support()) {
      if (support.on(backend)) names.emplace_back(support.name);
    }
    out.add(name_of(backend), json_strings(names));
  }
  return out.done();
}

void print_backends() {
  constexpr std::string_view row = "{:<18} {:<10}  {:<4}  {}\n";
  print('\n' + fmt::format(row, "BACKEND FEATURE", "APP-SERVER", "EXEC", "MEANING"));
  for (const auto& support : backend_support()) {
    print(fmt::format(row, support.name, support.on(Backend::app_server) ? "yes" : "no",
                      support.on(Backend::exec) ? "yes" : "no", support.meaning));
  }
}

}  // namespace

int install(const CommonOptions& common, const InstallOptions& options) {
  auto settings = Setup(common).settings();
  if (!options.version.empty()) settings.codex.version = options.version;
  print(install_codex(settings, options.platform, options.from).string() + '\n');
  return exit_ok;
}

int list_models(const CommonOptions& common, bool as_json) {
  const Setup setup(common);
  const auto models = Engine(setup.settings()).models();
  constexpr std::string_view row = "{:<26} {:>8}  {:<9}  {:<9}  {}\n";
  if (!as_json) print(fmt::format(row, "MODEL", "CONTEXT", "VERBOSITY", "CODE MODE", "EFFORTS"));
  for (const auto& model : models) {
    if (as_json) {
      JsonWriter out;
      out.add("name", model.name)
          .add("context_window", model.context_window)
          .add("efforts", json_strings(model.efforts));
      print(out.add("verbosity", model.has_verbosity)
                .add("code_mode", model.code_mode)
                .add("hidden", model.hidden)
                .add("backends", features_by_backend())
                .done()
                .text +
            '\n');
    } else if (!model.hidden) {
      print(printable(fmt::format(row, model.name, model.context_window,
                                  model.has_verbosity ? "yes" : "no",
                                  model.code_mode ? "yes" : "no", fmt::join(model.efforts, ", "))));
    }
  }
  if (!as_json) print_backends();
  return exit_ok;
}

int mock_model(const MockModelOptions& options) {
  const auto [host, port] = io::parse_address(options.listen, "--listen");
  std::promise<void> stopped;
  const Interrupts interrupts([&] { stopped.set_value(); });
  const scripted::ModelServer server(
      {host, port, options.deltas, options.tls_certificate, options.tls_key});
  print(fmt::format("listening on {}\n", server.url()));
  stopped.get_future().wait();
  return exit_ok;
}

}  // namespace drover::cli
