// Builds a graph from reads and writes of buffers. It forwards writes to later reads, and drops
// dead stores.
#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace tarry::ir {

// A window of a buffer, to be read or written: a Value whose node is the Buffer itself.
using Place = Value;

// While a Builder lives, this thread's expressions (see expr.h) add their nodes to it.
class Builder {
 public:
  Builder();
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  static Builder& current();

  // Appends a node, and returns an edge to all of it.
  Value add(Node node);
  const Node& operator[](NodeId id) const { return graph_[id]; }
  NodeId size() const { return graph_.size(); }
  const Graph& graph() const { return graph_; }
  // The nodes that follow belong to this record.
  void begin_record(int index, Precision precision) { record_ = index, precision_ = precision; }
  int64_t add_check(CheckInfo info);
  int add_condition(std::vector<int> records);
  // Later writes to the buffer have this condition. Writes with different conditions are never
  // merged, so that skipping one keeps what the others wrote.
  void set_condition(NodeId buffer, int condition);

  NodeId declare_buffer(int64_t slot, Int bytes);
  // Promises that the buffer is not written again, so that a copy of it can be a mere alias.
  void freeze(NodeId buffer);

  Value read(const Place& place);
  // The store is deferred, so that later reads can fuse with the value. It may never happen.
  void write(const Place& place, Value value);
  // Combines each element of `value` into `place`, whose leading axes `indices` pick along.
  void scatter(const Place& place, const std::vector<Value>& indices, Value value, Combine combine);
  // Makes the version that holds everything written so far, and returns it.
  NodeId flush(NodeId buffer);
  // Runs the record on the buffers, of which it changes those that are `written`.
  void call(int64_t record, const std::vector<NodeId>& buffers, const std::vector<bool>& written);
  // Freezes the buffer, and makes its contents an output of the program.
  void keep(NodeId buffer);

  Graph finish();

 private:
  struct Contents {
    NodeId version;
    Place place = {};  // the last write, which `value` went to
    Value value = {};
    int record = -1, condition = 0;
    bool dirty = false;  // `version` lacks that write
    bool frozen = false;
  };

  Value forward(Contents& contents, const Place& place);
  void store(Contents& contents);
  void add_update(Contents& contents, Node update);
  bool covers_buffer(const Place& place) const;

  Graph graph_;
  std::unordered_map<NodeId, Contents> contents_;
  Builder* enclosing_;
  int record_ = -1;
  Precision precision_ = Precision::Highest;
  NodeId last_fallible_ = kNone;
};

}  // namespace tarry::ir
