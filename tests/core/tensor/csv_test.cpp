#include "core/tensor/tensor_file.h"
#include "tests/core/scratch.h"

namespace detcheck {
namespace {

struct Table : Scratch {
  // The tensor, or else the message.
  std::string outcome(const std::string& text, const std::vector<std::string>& columns = {"b", "a"},
                      std::optional<DType> dtype = {}, const std::string& name = "t.csv") const {
    write(name, text);
    try {
      return text_of(read_tensor_file({name, "", columns, dtype}));
    } catch (const Error& error) {
      return error.what();
    }
  }
};

}  // namespace

TEST_CASE_FIXTURE(Table, "a table reads the same however it was saved") {
  const std::string expected = "float32 [2,2] 2.5 1 4 -3";
  for (const std::string text :
       {"a,b\n1,2.5\n-3,4\n", "a,b\r\n1,2.5\r\n-3,4", "a,b\r1,2.5\r-3,4\r",
        "\xef\xbb\xbf\"a\",\"b\"\n\"1\",\"2.5\"\n-3,4\n", " a , b \n +1 , 25E-1\n-3.,4\n",
        "\na,b\n\n1,2.5\n\n-3,4\n,\n,\n\n", ",a,note,b\n0,1,\"x,\n\"\"y\"\"\",2.5\n1,-3,,4\n",
        "a;b\n1;2,5\n-3;4\n", "\"a\";\"b\"\n1;2.5\n-3;4\n", "a\tb\n1\t2,50\n-3\t4,000\n",
        "a,b\n1,\"2,5\"\n-3,4\n", "sep=;\na;b\n1;25e-1\n-3;4\n",
        "Run \"7\", in 2024\n\nRows,2,of,2\na,b\n1,2.5\n-3,4\n", "Title;\n;\na;b\n1;2,5\n-3;4\n"}) {
    CAPTURE(text);
    CHECK(outcome(text) == expected);
  }
  CHECK(outcome("a\tnote\tb\n1\t\t2.5\n-3\tx,y\t4\n", {"b", "a"}, {}, "t.tsv") == expected);
}

TEST_CASE_FIXTURE(Table, "a header may be in another letter case where only one column fits") {
  CHECK(outcome("Title\nA;B\n1;2\n") == "float32 [1,2] 2 1");
  CHECK(outcome("Area,area,AREA\n1,2,3\n", {"area"}) == "float32 [1,1] 2");
  CHECK(outcome("Price\nid,price\n1,2\n", {"price"}) == "float32 [1,1] 2");
  CHECK(outcome("PRICE\nid,Price\n1,2\n", {"price"}) == "float32 [1,1] 2");
  CHECK(outcome("Area,AREA\n1,2\n", {"area"}) ==
        "t.csv: row 1, the header: `area` could be the column `Area` or `AREA`; spell it as the header does");
  CHECK(outcome("x,y\n1,2\n", {"x", "X"}) ==
        "t.csv: row 1, the header: `X` and `x` would both be the column `x`");
  CHECK(outcome("Area\n1\n", {"areas"}).starts_with("t.csv: row 1, the header: there is no column `areas`"));
}

TEST_CASE_FIXTURE(Table, "cells keep special values and every digit") {
  CHECK(outcome("a\nNaN\n-inf\nInfinity\n-0\n\n", {"a"}) == "float32 [4,1] nan -inf inf -0");
  CHECK(outcome("a\n9007199254740993\n2.0\n", {"a"}, DType::Int64) == "int64 [2,1] 9007199254740993 2");
  CHECK(outcome("a\nTRUE\nfalse\n1\n", {"a"}, DType::Bool) == "bool [3,1] 1 0 1");
  CHECK(outcome("a\n1.5\n", {"a"}, DType::Int32) == "t.csv: row 2, column `a`: 1.5 does not fit int32");
}

TEST_CASE_FIXTURE(Table, "a thousands separator is not taken for a decimal mark") {
  CHECK(outcome("a,b\n1.250,2\n") == "float32 [1,2] 2 1.25");
  CHECK(outcome("a;b\n1,250;0,125\n") == "float32 [1,2] 0.125 1.25");
  CHECK(outcome("a;b\n1.250;2.5\n") == "float32 [1,2] 2.5 1.25");
  for (const std::string text :
       {"a;b\n1.250;2\n", "a;b\n-1,250;2\n", "a,b\n\"12,500\",2\n", "a\tb\n1,250\t2\n"}) {
    CHECK_MESSAGE(outcome(text).find("or a thousands separator, and no other cell") != std::string::npos,
                  text);
  }
  CHECK(outcome("a;b\n1.250;2,5\n") ==
        "t.csv: row 2, column `a`: `1.250` has a point, but row 2, column `b`: `2,5` has a comma; write one "
        "decimal mark, and no thousands separators");
  // R writes row names so, without a name for their column.
  CHECK(outcome("a\n1,5\n", {"a"}) == "t.csv: row 2 has 2 cells, but the header has 1");
}

TEST_CASE_FIXTURE(Table, "a row of missing values is not dropped") {
  const std::string message = "t.csv: row 3 is empty; remove it, or write nan for each missing value";
  CHECK(outcome("a,b\n1,2\n,\n3,4\n") == message);
  CHECK(outcome("a\n1\n\n3\n", {"a"}) == message);
}

TEST_CASE_FIXTURE(Table, "a spreadsheet's total is not taken for data") {
  CHECK(outcome("id,a\nx,1\ny,2\nTotal,3\n", {"a"}) ==
        "t.csv: row 4 is the total of the rows above it; remove it");
  CHECK(outcome("id,a\nx,1\ny,2\nz,3\n", {"a"}) == "float32 [3,1] 1 2 3");
  CHECK(outcome("word,a\nten,1\ntop,2\ntotal,7\n", {"a"}) == "float32 [3,1] 1 2 7");
}

TEST_CASE_FIXTURE(Table, "a bad table is refused with its row and cause") {
  const std::vector<std::array<std::string, 2>> rows = {
      {"", "the file is empty; its first row must name the columns"},
      {"a,b\n", "the table has no rows below its header"},
      {"Title;\nfirst;second\n1,5;2\n",
       "row 2, the header: there is no column `b`; the file has `first`, `second`"},
      {"5,6\na,b\n1,2\n", "row 1 holds numbers, but is above the header; remove or move it"},
      {"a,b,a\n1,2,3\n", "row 1, the header: more than one column is named `a`"},
      {"Title\na;b\n1;\n", "row 3, column `b`: the cell is empty; write nan if the value is missing"},
      {"a,b\n1,2\n\n3", "row 4 has 1 cell, but the header has 2"},
      {"a,b\n1,\n", "row 2, column `b`: the cell is empty; write nan if the value is missing"},
      {"a,b,c\n1,2,\"x\ny\"\n5%,2,z\n", "row 4, column `a`: `5%` is not a number"},
      {"a;b\n1.234,5;2\n",
       "row 2, column `a`: `1.234,5` is not a number; write it without thousands separators"},
      {"a,b\n1e39,2\n", "row 2, column `a`: 1e+39 does not fit float32"},
      {"a,b\n550e8400-e29b,2\n", "row 2, column `a`: `550e8400-e29b` is not a number"},
      {"a,b\n1e999,2\n", "row 2, column `a`: 1e999 is out of range"},
      {"a,b\n1,\"2\n3,4\n", "row 2: a quote is never closed"},
      {"a,b\n1,2\"\n", "row 2: a quote is out of place"},
      {std::string("a\0,\0", 4), "this is not UTF-8 text; save the table as UTF-8"}};
  for (const auto& [text, cause] : rows) CHECK(outcome(text) == "t.csv: " + cause);
}

}  // namespace detcheck
