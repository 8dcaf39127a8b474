#include <drover/batch/csv.hpp>
#include <drover/batch/results_file.hpp>
#include <drover/batch/task.hpp>
#include <drover/batch/task_file.hpp>

#include <fcntl.h>
#include <boost/algorithm/string/replace.hpp>
#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

namespace {

std::vector<batch::Task> read_tasks(std::string_view text) {
  const Scratch scratch;
  std::vector<batch::Task> tasks;
  batch::read_task_file(
      io::File(scratch.write("tasks", text), O_RDONLY),
      [&](std::size_t, std::string_view json) { tasks.push_back(batch::parse_task(json)); });
  return tasks;
}

}  // namespace

TEST_CASE("a file gives the same tasks however it was saved") {
  const auto text = GENERATE(
      as<std::string>{}, "{'id':1,'prompt':'a, b','network':true}\n{'id':'2','prompt':'c'}\n",
      "\xef\xbb\xbf\r\n{'ID':'1','Prompt':'a, b','network':true}\r\n "
      "\r\n{'id':2,'prompts':['c'],'model':null}",
      "id,prompt,network\n1,'a, b',true\n2,c,\n",
      "\xef\xbb\xbfID;Prompt;Network\r\n1;a, b;TRUE\r\n;;\r\n2;c\r\n",
      "id\tprompt\tnetwork\r1\ta, b\tyes\r2\tc\t\r",
      ",id,prompt,network\n0,1,'a, b',True\n1,2,c,\n",
      "sep=|\nid|prompt|network|\n1|a, b|1|\n2|c||\n",
      "Prompts,,\n,,\n'id', 'prompt' , network\n1, 'a, b' , true\nid,prompt,network\n 2 , c\n\n",
      "My tasks\nMarch\n\nprompt,network,id\n'a, b',true,1\nc,,2");
  CAPTURE(text);
  const auto tasks = read_tasks(j(text));
  REQUIRE(tasks.size() == 2);
  CHECK(tasks[0].id == "1");
  CHECK(batch::task_hash(tasks[0]) == batch::task_hash({{}, {{"a, b"}}, {.network = true}}));
  CHECK(tasks[1].id == "2");
  CHECK(batch::task_hash(tasks[1]) == batch::task_hash({{}, {{"c"}}, {}}));
}

TEST_CASE("in one column, separators and inner quotes are text") {
  const auto tasks = read_tasks("prompt\nSay \"hi\", then; stop\n\"two\r\nlines\"\n");
  REQUIRE(tasks.size() == 2);
  CHECK(tasks[0].prompts.at(0).text == "Say \"hi\", then; stop");
  CHECK(tasks[1].prompts.at(0).text == "two\nlines");
}

TEST_CASE("a task that looks like something else is still a task") {
  const std::string text = GENERATE("Write a title, prompt, and answer", "\"Hello\" is a word");
  CHECK(read_tasks("prompt\n" + text).at(0).prompts.at(0).text == text);
  CHECK(read_tasks("id\tprompt\n1\t" + text).at(0).prompts.at(0).text == text);
}

TEST_CASE("cells hold lists, variables and Codex settings") {
  const auto task =
      read_tasks(j("prompts,env.Port,config.features.x\n'[''a'',''b'']',80,true\n")).at(0);
  CHECK(task.prompts.size() == 2);
  CHECK(task.settings.env.at("Port") == "80");
  CHECK(task.settings.config.text == j("{'features':{'x':true}}"));
}

TEST_CASE("mistakes name their line") {
  const auto [text, words] = GENERATE(table<std::string, std::string>({
      {"{'prompt':'a'}\n\n{'prompt':", "line 3: the task is not valid JSON"},
      {"{'promt':'a'}\n{'prompt':''}", "line 2: the prompt is empty"},
      {"{'prompt':'a','modle':'m'}", "line 1: unknown setting `modle`"},
      {"{'prompt':'a','prompts':['b']}", "not both"},
      {"{'prompt':'a','prompt':'b'}", "a key twice"},
      {"{'prompt':'a','config':{'x':null}}", "`config.x` is null"},
      {"{'prompt':'a','images':['/nowhere.png']}", "cannot read /nowhere.png"},
      {"{'prompt':'a','config':" + std::string(500, '['), "nests deeper"},
      {"[\n{'prompt':'a'}]", "JSON array"},
      {"id,prompt\n1,'a\nb'\n2,c,d\n", "line 4: cell 3 has no column"},
      {"id,prompt\n1,'a\n2,'b'\n", "line 2: text follows a closing quote"},
      {"id,prompt,model\n1,Say hello, world,\n", "line 2: the row has more cells"},
      {"id,prompt\n1,a\n2,'b\n", "line 3: a quote is never closed"},
      {"id,prompt\n1,caf\xe9\n", "line 2: the text is not UTF-8"},
      {std::string("\xff\xfep\0r\0", 6), "not UTF-8"},
      {"id,prompt,Prompt\n1,a,b\n", "two columns"},
      {"id,question\n1,a\n", "`prompt` or `prompts` column"},
  }));
  CHECK_THAT(error_of([&] { read_tasks(j(text)); }).message, Contains(words));
}

TEST_CASE("any quoted cells read back, in any pieces") {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    std::vector<Strings> rows(3, Strings(3));
    std::string text;
    for (auto& row : rows) {
      for (auto& cell : row) {
        cell = dice.text({"a", ",", "\"", "\n", " ", ";"}, 6);
        text += '"' + boost::replace_all_copy(cell, "\"", "\"\"") + "\",";
      }
      text.replace(text.size() - 1, 1, seed % 2 == 0 ? "\n" : "\r\n");
    }
    std::vector<Strings> read;
    batch::CsvParser parser(',', 1, 1000,
                            [&](std::size_t, Strings cells) { read.push_back(std::move(cells)); });
    for (const auto& piece : dice.pieces(text, 5)) parser.feed(piece);
    parser.finish();
    CAPTURE(seed, text);
    REQUIRE(read == rows);
  }
}

TEST_CASE("earlier results decide what runs again") {
  const Scratch scratch;
  batch::TaskQueue queue;
  std::size_t line = 0;
  for (const char* id : {"done", "failed", "changed", "torn"}) queue.add({id, "h", "{}"}, ++line);
  CHECK_THAT(error_of([&] { queue.add({"failed", "h", "{}"}, 9); }).message, Contains("line 2"));
  const auto kept =
      j("{'id':'done','status':'completed','hash':'h'}\n{'id':'gone','status':'completed','hash':'"
        "h'}\n");

  SECTION("each line stays until another has replaced it") {
    const auto outdated = j("{'id':'failed','status':'failed','hash':'h'}\n");
    const auto changed = j("{'id':'changed','status':'completed','hash':'old'}\n");
    const auto path =
        scratch.write("out", lines_of(kept)[0] + '\n' + kept + outdated + changed + j("{'id':'to"));
    batch::ResultsFile file(path, queue);
    CHECK(contents(path) == kept + outdated + changed);
    for (const char* id : {"failed", "changed", "torn"}) CHECK(queue.next().value().id == id);
    CHECK_FALSE(queue.next());
    const auto newer = j("{'id':'failed','status':'completed','hash':'h'}");
    file.add(newer);
    file.tidy();
    CHECK(contents(path) == kept + changed + newer + '\n');
    CHECK_THAT(error_of([&] { return batch::ResultsFile(path, queue); }).message,
               Contains("another batch"));
  }
  SECTION("a scripted answer does not replace a real one") {
    queue.add({"gone", "offline-h", "{}"}, 9);
    const auto path = scratch.write("out", kept);
    CHECK_THAT(error_of([&] { return batch::ResultsFile(path, queue); }).message,
               Contains("--offline"));
    CHECK(contents(path) == kept);
  }
  SECTION("another kind of file is left alone") {
    const auto other = kept + j("{'id':'done','prompt':'mine'}");
    const auto path = scratch.write("out", other);
    CHECK_THAT(error_of([&] { return batch::ResultsFile(path, queue); }).message,
               Contains("line 3"));
    CHECK(contents(path) == other);
  }
}
