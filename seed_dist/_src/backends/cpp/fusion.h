// Merges the kernels that score the same parameters, and then their gradients.
//
// A loss that calls `log_prob`, `entropy` and `kl_divergence` thus takes one pass forward and one
// back, as `evaluate_actions` does. Values keep their bits, and gradients differ by rounding.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "graph_edits.h"
#include "job.h"

namespace seed_dist {

// A kernel that evaluates, or that takes the gradient of that, with its inputs by their meaning.
// An input that it lacks has no node.
struct Scoring {
  // In the order in which the op takes them. An upstream gradient for each quantity follows.
  enum Input { kParameters, kPlanIntegers, kPlanFloats, kOld, kActions, kActive, kUpstream };
  static constexpr int kQuantityBits = (1 << kQuantities) - 1;

  tf::Node* node;
  Kernel kernel;
  Tensor inputs[kUpstream + int{kQuantities}];

  bool forward() const { return Task(kernel.task) == Task::kEvaluate; }
  bool wants(int quantity) const { return kernel.wanted >> quantity & 1; }

  bool takes(int input) const {
    if (input == kOld) return wants(kLogRatio) || wants(kKl);
    if (input == kActions) return wants(kLogRatio) || wants(kLogProb);
    if (input == kActive) return kernel.wanted & kSwitched;
    return input < kUpstream || (!forward() && wants(input - kUpstream));
  }

  // The quantities of a forward kernel's outputs, in order.
  std::vector<int> quantities() const {
    std::vector<int> found;
    for (int quantity = 0; quantity < kQuantities; ++quantity) {
      if (wants(quantity)) found.push_back(quantity);
    }
    return found;
  }

  static std::optional<Scoring> of(tf::Node* node) {
    Scoring scoring{node, {0, 0, node->output_types(), {}}, {}};
    Kernel& kernel = scoring.kernel;
    if (node->type_string() != kOpName || !GetNodeAttr(node->attrs(), "task", &kernel.task).ok() ||
        !GetNodeAttr(node->attrs(), "wanted", &kernel.wanted).ok() ||
        !GetNodeAttr(node->attrs(), "events", &kernel.events).ok() ||
        !(scoring.forward() || Task(kernel.task) == Task::kParametersGradient)) {
      return std::nullopt;
    }
    const std::vector<Tensor> given = inputs_of(node);
    size_t count = 0;
    for (int i = 0; i < int(std::size(scoring.inputs)); ++i) {
      if (scoring.takes(i) && count++ < given.size()) scoring.inputs[i] = given[count - 1];
    }
    // Otherwise the op says what is wrong, when it runs.
    const size_t outputs = scoring.forward() ? scoring.quantities().size() : 1;
    if (count != given.size() || !outputs || kernel.dtypes.size() != outputs ||
        kernel.events.size() != outputs) {
      return std::nullopt;
    }
    return scoring;
  }
};

inline bool same_value(const Tensor& a, const Tensor& b) {
  if (a.node == b.node) return a.index == b.index;
  return a.node->IsConstant() && b.node->IsConstant() &&
         AreAttrValuesEqual(*a.node->attrs().Find("value"), *b.node->attrs().Find("value"));
}

// Whether `later` waits for `earlier`, within one iteration of any loop that holds them both.
inline bool waits_for(const tf::Node* later, const tf::Node* earlier) {
  std::unordered_set<const tf::Node*> seen;
  std::vector<std::pair<const tf::Node*, int>> pending{{earlier, 0}};  // With its depth in loops.
  while (!pending.empty()) {
    auto [node, depth] = pending.back();
    pending.pop_back();
    if (node == later) return true;
    if (depth == 0 && (node->IsExit() || node->IsNextIteration())) continue;
    depth += node->IsEnter() - node->IsExit();
    for (const tf::Node* next : node->out_nodes()) {
      if (seen.insert(next).second) pending.emplace_back(next, depth);
    }
  }
  return false;
}

// The sum that a gradient goes into, if nothing else reads or waits for it.
inline tf::Node* only_sum(const tf::Node* gradient) {
  if (gradient->out_edges().size() != 1) return nullptr;
  const tf::Edge* edge = *gradient->out_edges().begin();
  const bool adds = edge->dst()->type_string() == "AddN";
  return adds && !edge->IsControlEdge() ? edge->dst() : nullptr;
}

inline bool can_merge(const Scoring& a, const Scoring& b) {
  const int differing = a.kernel.wanted ^ b.kernel.wanted,
            shared = a.kernel.wanted & b.kernel.wanted;
  if (a.kernel.task != b.kernel.task || differing & ~Scoring::kQuantityBits ||
      shared & Scoring::kQuantityBits ||
      a.node->assigned_device_name() != b.node->assigned_device_name()) {
    return false;
  }
  for (int i = 0; i < Scoring::kUpstream; ++i) {
    if (a.takes(i) && b.takes(i) && !same_value(a.inputs[i], b.inputs[i])) return false;
  }
  if (a.forward()) return !waits_for(a.node, b.node) && !waits_for(b.node, a.node);
  return only_sum(a.node) && only_sum(a.node) == only_sum(b.node);
}

// Takes one term out of a sum, and out of the graph. `successor` takes over its control inputs.
inline absl::Status drop_term(tf::Graph& graph, tf::Node* term, tf::Node* successor) {
  tf::Node* sum = only_sum(term);
  std::vector<Tensor> terms = inputs_of(sum);
  terms.erase(
      std::find_if(terms.begin(), terms.end(), [term](const Tensor& x) { return x.node == term; }));
  const std::string name = sum->name();
  TF_ASSIGN_OR_RETURN(tf::Node * shorter,
                      node_beside(sum, graph, "AddN").Input(terms).Finalize(&graph));
  TF_RETURN_IF_ERROR(replace(graph, sum, shorter, [](int) { return 0; }));
  shorter->set_name(name);
  return replace(graph, term, successor, [](int) { return 0; });
}

// Replaces two kernels by one, and gives that.
inline absl::StatusOr<tf::Node*> merge(tf::Graph& graph, const Scoring& a, const Scoring& b) {
  Scoring both = a;
  both.kernel.wanted |= b.kernel.wanted;
  const std::vector<int> quantities = both.quantities();
  if (both.forward()) {
    both.kernel.dtypes.assign(quantities.size(), tf::DT_FLOAT);
    both.kernel.events.assign(quantities.size(), a.kernel.events[0]);
  }
  std::vector<Tensor> inputs;
  for (int i = 0; i < int(std::size(both.inputs)); ++i) {
    if (!a.takes(i)) both.inputs[i] = b.inputs[i];
    if (both.takes(i)) inputs.push_back(both.inputs[i]);
  }
  TF_ASSIGN_OR_RETURN(both.node, add_kernel(graph, a.node, both.kernel, inputs));
  if (!both.forward()) {
    TF_RETURN_IF_ERROR(drop_term(graph, b.node, both.node));
    TF_RETURN_IF_ERROR(replace(graph, a.node, both.node, [](int) { return 0; }));
    return both.node;
  }
  for (const Scoring* part : {&a, &b}) {
    const auto output_for = [&, own = part->quantities()](int output) {
      return std::find(quantities.begin(), quantities.end(), own[output]) - quantities.begin();
    };
    TF_RETURN_IF_ERROR(replace(graph, part->node, both.node, output_for));
  }
  return both.node;
}

// With `kGradientsOnly`, it leaves alone the forward kernels, of which some may yet prove unused.
template <bool kGradientsOnly>
class Fusion : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    // A session fetches nodes by name, and may still add some to be fetched.
    if (!options.graph || !options.is_function_graph) return absl::OkStatus();
    tf::Graph& graph = **options.graph;
    std::map<std::pair<int, int>, std::vector<tf::Node*>> by_parameters;
    for (tf::Node* node : graph.op_nodes()) {
      const auto scoring = Scoring::of(node);
      if (scoring && !(kGradientsOnly && scoring->forward())) {
        const Tensor& parameters = scoring->inputs[Scoring::kParameters];
        by_parameters[{parameters.node->id(), parameters.index}].push_back(node);
      }
    }
    for (auto& [parameters, nodes] : by_parameters) {
      for (size_t i = 0; i < nodes.size(); ++i) {
        for (size_t j = i + 1; j < nodes.size() && nodes[i]; ++j) {
          if (!nodes[j]) continue;
          // Read afresh, since a merge replaces nodes that others take as inputs.
          const Scoring a = *Scoring::of(nodes[i]), b = *Scoring::of(nodes[j]);
          if (!can_merge(a, b)) continue;
          TF_ASSIGN_OR_RETURN(nodes[i], merge(graph, a, b));
          nodes[j] = nullptr;
        }
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace seed_dist
