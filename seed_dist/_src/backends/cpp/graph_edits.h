// What swap.h and fusion.h both do to a TensorFlow graph.
#pragma once

#include <vector>

#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/graph.h"
#include "tensorflow/core/graph/node_builder.h"

namespace seed_dist {

namespace tf = tensorflow;

constexpr char kOpName[] = "SeedDistKernel";

// One output of a node.
using Tensor = tf::NodeBuilder::NodeOut;

// The attributes of our op, as backends/library.py's `Kernel` has them.
struct Kernel {
  int task = 0, wanted = 0;
  tf::DataTypeVector dtypes;
  std::vector<tf::TensorShape> events;
};

inline std::vector<Tensor> inputs_of(const tf::Node* node) {
  std::vector<Tensor> inputs(node->num_inputs());
  for (const tf::Edge* edge : node->in_edges()) {
    if (!edge->IsControlEdge()) inputs[edge->dst_input()] = Tensor(edge->src(), edge->src_output());
  }
  return inputs;
}

// A node to be placed where `like` is.
inline tf::NodeBuilder node_beside(const tf::Node* like, tf::Graph& graph, const char* op) {
  tf::NodeBuilder builder(graph.NewName(like->name()), op);
  builder.Device(like->requested_device()).AssignedDevice(like->assigned_device_name());
  return builder;
}

inline absl::StatusOr<tf::Node*> add_kernel(tf::Graph& graph, const tf::Node* beside,
                                            const Kernel& kernel,
                                            const std::vector<Tensor>& inputs) {
  return node_beside(beside, graph, kOpName)
      .Input(inputs)
      .Attr("Tout", kernel.dtypes)
      .Attr("task", kernel.task)
      .Attr("wanted", kernel.wanted)
      .Attr("events", kernel.events)
      .Finalize(&graph);
}

// Removes `old`, and gives its readers and its control edges to `successor`.
// What read output i then reads the successor's output `output_for(i)`.
template <class OutputFor>
absl::Status replace(tf::Graph& graph, tf::Node* old, tf::Node* successor, OutputFor output_for) {
  for (const tf::Edge* edge : old->in_edges()) {
    if (edge->IsControlEdge()) graph.AddControlEdge(edge->src(), successor);
  }
  const std::vector<const tf::Edge*> edges(old->out_edges().begin(), old->out_edges().end());
  for (const tf::Edge* edge : edges) {
    if (edge->IsControlEdge()) {
      graph.AddControlEdge(successor, edge->dst());
    } else {
      TF_RETURN_IF_ERROR(graph.UpdateEdge(successor, output_for(edge->src_output()), edge->dst(),
                                          edge->dst_input()));
    }
  }
  graph.RemoveNode(old);
  return absl::OkStatus();
}

}  // namespace seed_dist
