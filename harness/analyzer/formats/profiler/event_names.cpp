#include "analyzer/formats/profiler/event_names.hpp"

#include <algorithm>
#include <cctype>
#include <string>

namespace lockstep::profiler {
namespace {

using Words = std::initializer_list<std::string_view>;

bool has_part(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }
bool is_among(std::string_view text, Words words) { return std::ranges::find(words, text) != words.end(); }

bool starts_with_any(std::string_view text, Words starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

/// The letters and digits in lower case, so that "## Data_Load ##" is "dataload".
std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char each : name) {
    if (std::isalnum(each) != 0) letters += static_cast<char>(std::tolower(each));
  }
  return letters;
}

/// Without its arguments, and in lower case: "void ns::allReduce_v2<8>(int*)" gives " ns all reduce v2 ".
std::string words_of_function(std::string_view name) {
  std::string words = " ";
  int depth = 0;
  unsigned char before = ' ';
  for (const unsigned char each : name) {
    depth += static_cast<int>(each == '<' || each == '(') - static_cast<int>(each == '>' || each == ')');
    const bool is_letter = depth == 0 && std::isalnum(each) != 0;
    if ((!is_letter || (std::isupper(each) != 0 && std::islower(before) != 0)) && words.back() != ' ')
      words += ' ';
    if (is_letter) words += static_cast<char>(std::tolower(each));
    before = each;
  }
  return words + ' ';
}

/// The labels that scripts commonly give to record_function.
HostEvent labelled_phase(std::string_view label) {
  constexpr std::size_t longest_label = 32;
  if (label.size() > longest_label) return HostEvent::other;
  const std::string word = letters_of(label);
  if (is_among(word, {"data", "dataload", "dataloader", "dataloading", "loaddata", "loadbatch", "batchload",
                      "getbatch", "nextbatch", "waitforbatch", "copybatchtogpu"}))
    return HostEvent::loader;
  if (is_among(word, {"forward", "forwardpass", "fwd", "fwdpass", "modelforward"})) return HostEvent::forward;
  if (is_among(word, {"backward", "backwardpass", "bwd", "bwdpass", "modelbackward", "backprop"}))
    return HostEvent::backward;
  if (is_among(word, {"eval", "evaluate", "evaluation", "validate", "validation"}))
    return HostEvent::evaluation;
  if (is_among(word, {"optimizer", "optimizerstep", "optimstep", "optstep"})) return HostEvent::optimizer;
  return HostEvent::other;
}

/// Lightning's profiler names its hooks, as in "[pl][profile][Strategy]DDPStrategy.training_step".
HostEvent lightning_phase(std::string_view name) {
  if (name.ends_with("train_dataloader_next")) return HostEvent::loader;
  if (name.ends_with("Strategy.validation_step") || name.ends_with("Strategy.test_step"))
    return HostEvent::evaluation;
  if (name.ends_with("Strategy.training_step")) return HostEvent::forward;
  return name.ends_with("Strategy.backward") ? HostEvent::backward : HostEvent::other;
}

/// Before version 1.10, a node such as "AddmmBackward" has no evaluate_function around it.
bool is_autograd_node(std::string_view name) {
  if (!name.empty() && std::isdigit(static_cast<unsigned char>(name.back())) != 0) name.remove_suffix(1);
  return name.ends_with("Backward") && !has_part(name, " ");
}

}  // namespace

Category category_named(std::string_view category) {
  if (category == "cpu_op") return Category::host;
  if (category == "python_function") return Category::python;
  const std::string word = letters_of(category);
  if (is_among(word, {"kernel", "gpukernel", "concurrentkernel"})) return Category::kernel;
  if (word.ends_with("runtime") || word.ends_with("driver")) return Category::runtime;
  if (is_among(word, {"cpuop", "operator", "userannotation"})) return Category::host;
  return is_among(word, {"memcpy", "memset", "gpumemcpy", "gpumemset"}) ? Category::memory
                                                                        : Category::ignored;
}

HostEvent host_event_named(std::string_view name) {
  using enum HostEvent;
  if (name.starts_with("aten::")) return work;
  if (name.starts_with("autograd::engine::evaluate_function")) return backward;
  if (name == "torch::autograd::AccumulateGrad") return gradient;
  if (name.starts_with("ProfilerStep#")) return step;
  if (starts_with_any(name, {"enumerate(DataLoader)", "enumerate(DataPipe)"})) return loader;
  if (name.starts_with("Optimizer.step#")) return optimizer;
  if (name.starts_with("Optimizer.zero_grad#")) return zero_grad;
  if (name.starts_with("c10d::")) return collective_call;
  if (name == "record_param_comms") return collective_note;
  if (name.ends_with("::wait_tensor")) return collective_wait;
  if (starts_with_any(name, {"nccl:", "gloo:", "mpi:", "xccl:", "ucc:"}) && !has_part(name, "::"))
    return collective_work;
  if (name.ends_with("DataParallel.forward") ||
      starts_with_any(name, {"FSDP::root_pre_forward", "FSDP::pre_forward", "FSDP::post_forward"}))
    return forward;
  if (name.starts_with("FSDP::root_post_backward") || name.ends_with("reducer::copy_bucket_to_grad"))
    return backward;
  if (name.starts_with("[pl]")) return lightning_phase(name);
  if (name.starts_with("CompiledFunction")) return work;
  if (is_autograd_node(name)) return backward;
  // FSDP2's annotations and the functional collectives hold the waits for collectives.
  if (has_part(name, "::")) return starts_with_any(name, {"FSDP::", "_c10d_", "c10d_"}) ? other : work;
  return labelled_phase(name);
}

bool is_communication_kernel(std::string_view name) {
  if (name.starts_with("void ")) name.remove_prefix(5);
  if ((starts_with_any(name, {"nccl", "msccl"}) && has_part(name, "Kernel")) || name.starts_with("rccl"))
    return true;
  const std::string words = words_of_function(name);
  const auto has_any = [&](Words parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return has_part(words, part); });
  };
  // Inductor names a kernel after all the operators near it. The others prepare a message, or also multiply.
  if (words.starts_with(" triton ") || has_any({" layout", " copy in ", " copy out ", "gemm", " matmul "}))
    return false;
  return has_any(
      {" deep ep ",       " ep ",           " internode ", " intranode ",   " nccl ",
       " nvshmem",        " mscclpp ",      " multimem ",  " userbuffers ", " cross device reduce ",
       " quickreduce ",   " all reduce",    " allreduce",  " all gather",   " allgather",
       " reduce scatter", " reducescatter", " all to all", " alltoall",     " all2all"});
}

bool starts_kernel(std::string_view call) { return has_part(call, "Launch") && has_part(call, "Kernel"); }

bool may_wait_for_gpu(std::string_view call) {
  return has_part(call, "Synchronize") || has_part(call, "Memcpy");
}

bool only_launches(std::string_view annotation) { return starts_with_any(annotation, {"nccl:", "xccl:"}); }

std::optional<Op> collective_named(std::string_view name) {
  // A name that holds two of these means the earlier one.
  constexpr std::array<std::pair<std::string_view, Op>, 12> parts = {{{"reducescatter", Op::reduce_scatter},
                                                                      {"alltoall", Op::all_to_all},
                                                                      {"gather", Op::all_gather},
                                                                      {"reduce", Op::all_reduce},
                                                                      {"barrier", Op::all_reduce},
                                                                      {"broadcast", Op::broadcast},
                                                                      {"scatter", Op::broadcast},
                                                                      {"send", Op::exchange},
                                                                      {"recv", Op::exchange},
                                                                      {"p2p", Op::exchange},
                                                                      {"dispatch", Op::all_to_all},
                                                                      {"combine", Op::all_to_all}}};
  const std::string word = letters_of(name.substr(0, name.find('(')));
  for (const auto& [part, op] : parts) {
    if (has_part(word, part)) return op;
  }
  return std::nullopt;
}

std::optional<double> element_bytes(std::string_view type) {
  if (type.starts_with("c10::")) type.remove_prefix(5);
  const std::string word = letters_of(type);
  if (is_among(word, {"float", "int", "uint32", "unsignedint", "complexhalf"})) return 4;
  if (is_among(word, {"half", "bfloat16", "short", "shortint", "uint16"})) return 2;
  if (is_among(word, {"double", "long", "longint", "longlong", "uint64", "complexfloat"})) return 8;
  if (is_among(word, {"byte", "char", "signedchar", "unsignedchar", "bool"}) || word.starts_with("float8"))
    return 1;
  return word == "complexdouble" ? std::optional<double>(16) : std::nullopt;
}

}  // namespace lockstep::profiler
