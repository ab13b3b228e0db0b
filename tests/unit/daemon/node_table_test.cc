#include "daemon/vfs/node_table.h"

#include <doctest/doctest.h>

namespace sw {
namespace {

Entry file(std::string name, std::uint64_t inode) {
  return {.name = std::move(name), .metadata = {.inode = inode}};
}
Entry folder(std::string name) {
  return {.name = std::move(name), .metadata = {.kind = FileKind::kDirectory}};
}
Instant at(int second) {
  return Instant(std::chrono::seconds(second));
}

struct Table {
  NodeTable table{FilerPath(), std::make_shared<Node>(kRootNode, 1, folder(""), at(0))};

  NodeId bind(NodeId parent, const Entry& entry, int second = 1) {
    return (*table.bind(parent, entry, at(second)))->id();
  }
};

TEST_CASE_FIXTURE(Table, "a folder stays for as long as a file in it is known") {
  const NodeId a = bind(kRootNode, folder("a"));
  const NodeId b = bind(a, file("b", 7));
  table.forget(a, 1);
  CHECK(table.place(b)->path.str() == "/a/b");
  table.forget(b, 1);
  CHECK(table.node(a).failed_with(Errc::kStale));
  CHECK(bind(kRootNode, folder("a")) > b);
}

TEST_CASE_FIXTURE(Table, "another object under a name is another node, unless the news is old") {
  const NodeId first = bind(kRootNode, file("f", 7), 5);
  CHECK(bind(kRootNode, file("f", 8), 4) == first);
  table.unbind({kRootNode, "f"}, at(4));
  CHECK(table.place(first));
  CHECK(bind(kRootNode, file("f", 8), 6) != first);
  CHECK(table.place(first).failed_with(Errc::kStale));
}

TEST_CASE_FIXTURE(Table, "only a hard link id joins two names") {
  CHECK(bind(kRootNode, file("a", 7)) != bind(kRootNode, file("b", 7)));
  Entry link = file("c", 9);
  link.metadata.hard_link_id = "id";
  const NodeId linked = bind(kRootNode, link);
  link.name = "d";
  CHECK(bind(kRootNode, link) == linked);
  table.unbind({kRootNode, "d"}, at(2));
  CHECK(table.place(linked)->path.str() == "/c");
}

}  // namespace
}  // namespace sw
