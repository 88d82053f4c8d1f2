// Replaces each marked call of a formula by the native op, when this process sets up a graph to
// run.
//
// backends/library.py makes the marks. The pass edits TensorFlow's own copy of the graph, so
// nothing that is saved or converted ever holds the op. TensorFlow's implementation selector can
// only swap one function call for another, and such a call takes longer than a small kernel does.
#pragma once

#include <optional>
#include <string>

#include "graph_edits.h"
#include "tensorflow/core/common_runtime/device_set.h"

namespace seed_dist {

// The kernel that a node stands for, if it was marked for these very kernels.
inline std::optional<Kernel> marked_kernel(const tf::Node* call) {
  const auto read = [call](const char* name, auto* value) {
    return tf::GetNodeAttr(call->attrs(), std::string("_seed_dist_") + name, value).ok();
  };
  Kernel kernel;
  std::string version;
  int input_count;
  if (!call->IsPartitionedCall() || !read("version", &version) || version != SEED_DIST_VERSION ||
      !read("task", &kernel.task) || !read("wanted", &kernel.wanted) ||
      !read("events", &kernel.events) || !read("input_count", &input_count)) {
    return std::nullopt;
  }
  // TensorFlow keeps the marks when it gives a call more outputs, for a gradient of its own, or
  // fewer inputs and outputs, to specialise it.
  if (call->num_inputs() != input_count || call->num_outputs() != int(kernel.events.size())) {
    return std::nullopt;
  }
  kernel.dtypes = call->output_types();
  return kernel;
}

class Swap : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.graph || !options.device_set) return absl::OkStatus();
    tf::Graph& graph = **options.graph;
    const std::vector<tf::Node*> nodes(graph.op_nodes().begin(), graph.op_nodes().end());
    for (tf::Node* call : nodes) {
      const std::optional<Kernel> kernel = marked_kernel(call);
      if (!kernel) continue;
      // Another process may lack the library.
      const tf::Device* device = options.device_set->FindDeviceByName(call->assigned_device_name());
      if (!device || !device->IsLocal() || device->device_type() != "CPU") continue;
      const std::string name = call->name();  // By which a session fetches it.
      TF_ASSIGN_OR_RETURN(tf::Node * op, add_kernel(graph, call, *kernel, inputs_of(call)));
      TF_RETURN_IF_ERROR(replace(graph, call, op, [](int output) { return output; }));
      op->set_name(name);
    }
    return absl::OkStatus();
  }
};

}  // namespace seed_dist
