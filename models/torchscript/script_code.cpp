#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>

#include "models/torchscript/script.hpp"

namespace lockstep {
namespace {

using GraphNodes = std::vector<torch::jit::Node*>;

void add_nodes(torch::jit::Block* block, GraphNodes& nodes) {
  for (torch::jit::Node* node : block->nodes()) {
    nodes.push_back(node);
    for (torch::jit::Block* inner : node->blocks()) add_nodes(inner, nodes);
  }
}

/// The function's own nodes, not those of the functions that it calls.
GraphNodes nodes_of(torch::jit::Function& function) {
  GraphNodes nodes;
  if (function.isGraphFunction()) add_nodes(torch::jit::toGraphFunction(function).graph()->block(), nodes);
  return nodes;
}

bool is_one_of(const torch::jit::Node* node, std::initializer_list<std::string_view> operators) {
  return std::ranges::count(operators, std::string_view(node->kind().toUnqualString())) > 0;
}

bool is_tensor(const torch::jit::Value* value) { return value->type()->cast<c10::TensorType>() != nullptr; }

/// The operator's argument of that name, if it has one and the code gives it as a constant.
std::optional<c10::IValue> constant_argument(const torch::jit::Node* node, std::string_view name) {
  const c10::FunctionSchema* schema = node->kind().is_aten() ? node->maybeSchema() : nullptr;
  const std::optional<int> index = schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
  return index ? torch::jit::toIValue(node->input(*index)) : std::nullopt;
}

/// The kind of layer that the operator is, if training and evaluation differ for it.
std::optional<std::string> layer_with_modes(const torch::jit::Node* node) {
  if (is_one_of(node, {"batch_norm", "instance_norm"})) {
    if (constant_argument(node, "running_mean").value_or(true).isNone()) return std::nullopt;
    return is_one_of(node, {"batch_norm"}) ? "batch norm" : "instance norm";
  }
  if (is_one_of(node, {"rrelu", "rrelu_"})) return "RReLU";
  for (const char* name : {"p", "dropout", "dropout_p"}) {
    const std::optional<c10::IValue> rate = constant_argument(node, name);
    if (rate && rate->isDouble() && rate->toDouble() > 0) return "dropout";
  }
  return std::nullopt;
}

std::optional<bool> fixed_mode(const torch::jit::Node* node) {
  // Fused attention has no flag. It gets a dropout rate above zero only in training.
  if (is_one_of(node, {"scaled_dot_product_attention"})) return true;
  for (const char* name : {"train", "training", "use_input_stats"}) {
    if (const auto flag = constant_argument(node, name); flag && flag->isBool()) return flag->toBool();
  }
  return std::nullopt;
}

/// A scripted operator remembers the Python function that it came from, and a traced one a stack of calls,
/// whose lines read "model.py(12): forward".
bool was_traced(const torch::jit::Node* node) {
  const std::optional<torch::jit::SourceRange> origin = node->sourceRange().findSourceRangeThatGenerated();
  if (!origin || origin->source() == nullptr) return false;
  const std::string text = origin->source()->text_str().str();
  return text.find("): forward") != std::string::npos && text.find("def ") == std::string::npos;
}

/// A scripted layer reads `self.training`. A traced one has the value that it saw written into its operators.
void find_fixed_modes(const torch::jit::Module& module, ScriptCode& code) {
  bool lacks_stochastic_depth = false;
  for (const torch::jit::Module& part : module.modules()) {
    GraphNodes nodes;
    for (torch::jit::Function* method : part.type()->methods())
      std::ranges::copy(nodes_of(*method), std::back_inserter(nodes));
    const auto reads_mode = [](const torch::jit::Node* node) {
      return node->kind() == c10::prim::GetAttr && node->s(c10::attr::name) == "training";
    };
    if (std::ranges::any_of(nodes, reads_mode)) continue;
    if (!part.type()->name()->qualifiedName().starts_with("__torch__.torch.nn.") &&
        std::ranges::any_of(nodes, was_traced))
      code.has_traced_code = true;
    for (const torch::jit::Node* node : nodes) {
      const std::optional<std::string> layer = layer_with_modes(node);
      const std::optional<bool> training = layer ? fixed_mode(node) : std::nullopt;
      if (training) (*training ? code.always_training : code.never_training).insert(*layer);
    }
    // These leave no operator behind in evaluation mode, so only torchvision's and timm's names show them.
    const std::string type = part.type()->name()->name();
    if (type != "StochasticDepth" && type != "DropPath") continue;
    if (std::ranges::any_of(nodes, &torch::jit::Node::isNondeterministic)) {
      code.always_training.insert("stochastic depth");
    } else if (!part.is_training()) {
      lacks_stochastic_depth = true;
    }
  }
  if (lacks_stochastic_depth && !code.always_training.contains("stochastic depth"))
    code.never_training.insert("stochastic depth");
}

bool assigns_attribute(const torch::jit::Node* node) {
  if (node->kind() == c10::prim::SetAttr) return true;
  // A list or a dict of the module's own.
  return is_one_of(node, {"_set_item", "append", "extend", "insert", "pop", "update", "clear", "Delete"}) &&
         node->input(0)->node()->kind() == c10::prim::GetAttr;
}

/// The name of what such a node changes. Empty for a buffer.
std::string plain_attribute(const torch::jit::Node* node) {
  if (node->kind() != c10::prim::SetAttr) node = node->input(0)->node();
  const std::string& name = node->s(c10::attr::name);
  const c10::ClassTypePtr owner = node->input(0)->type()->cast<c10::ClassType>();
  if (!owner || !owner->is_module()) return "";
  return owner->is_buffer(owner->getAttributeSlot(name)) ? "" : name;
}

/// Whether the function gets a number, or a size, from a tensor's values or from state that it changes.
bool reads_values(const GraphNodes& nodes) {
  bool indexes = false;
  bool makes_mask = false;
  for (const torch::jit::Node* node : nodes) {
    if (assigns_attribute(node)) return true;
    if (node->inputs().empty() || !is_tensor(node->input(0))) continue;
    if (is_one_of(node, {"Bool", "Int", "Float", "IntImplicit", "FloatImplicit", "ScalarImplicit", "item",
                         "tolist", "equal", "allclose", "is_nonzero", "nonzero", "nonzero_numpy", "argwhere",
                         "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount"}))
      return true;
    if (is_one_of(node, {"where"}) && node->inputs().size() == 1) return true;
    indexes = indexes || is_one_of(node, {"index"});
    makes_mask = makes_mask || is_one_of(node, {"eq", "ne", "lt", "le", "gt", "ge"});
  }
  return indexes && makes_mask;
}

}  // namespace

ScriptCode inspect_script(const torch::jit::Module& module) {
  ScriptCode code;
  find_fixed_modes(module, code);
  bool branches = false;
  bool has_values = false;
  for (torch::jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    const GraphNodes nodes = nodes_of(*function);
    has_values = has_values || (function->name() != "__init__" && reads_values(nodes));
    // Loading a module runs these two, and no pass does.
    const bool runs_in_a_pass = function->name() != "__init__" && function->name() != "__setstate__";
    for (const torch::jit::Node* node : nodes) {
      if (runs_in_a_pass && assigns_attribute(node)) {
        code.assigns_attributes = true;
        if (code.plain_state.empty()) code.plain_state = plain_attribute(node);
      }
      code.forks = code.forks || node->kind() == c10::prim::fork;
      branches = branches || is_one_of(node, {"If", "Loop", "ModuleContainerIndex", "__getitem__"});
      code.reads_strides =
          code.reads_strides || is_one_of(node, {"as_strided", "as_strided_", "as_strided_copy"});
    }
  }
  code.branches_on_values = branches && has_values;
  return code;
}

}  // namespace lockstep
