#include <drover/engine/diagnosis.hpp>
#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/terminal.hpp>

#include <fmt/core.h>

namespace drover::cli {

int doctor(const CommonOptions& common, const DoctorOptions& options) {
  const Setup setup(common, Setup::Tools::may_be_callers);
  int status = exit_ok;
  diagnose(setup.settings(), options.calls_model,
           [&](std::string_view check, const Finding& found) {
             if (found.health == Health::failed) status = exit_failed;
             if (options.json) {
               JsonWriter out;
               out.add("check", check)
                   .add("status", name_of(found.health))
                   .add("message", found.message);
               if (!found.fix.empty()) out.add("fix", found.fix);
               return print(out.done().text + '\n');
             }
             constexpr std::string_view row = "{:<9}  {:<11}  {}\n";
             print(printable(fmt::format(row, name_of(found.health), check, found.message)));
             if (!found.fix.empty()) print(fmt::format(row, "", "", "Fix: " + found.fix));
           });
  return status;
}

}  // namespace drover::cli
