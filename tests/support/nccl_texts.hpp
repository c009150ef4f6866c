#pragma once

// Messages in the formats of NCCL 2.28 and 2.32, and of the two NCCL groups of PyTorch 2.11 and 2.16.

#include <string>

namespace lockstep {

inline std::string nccl_warning(const std::string& text) {
  return "\n[2026-12-25 13:01:02] node7:16213:16213 [0] transport/p2p.cc:275 NCCL WARN " + text + "\n";
}

inline const std::string torch_backtrace =
    "\nException raised from create at /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:93 (most recent "
    "call "
    "first):\nframe #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x9d (0x7f1c in libc10.so)\n";

/// What the classic group throws from a call.
inline std::string classic_error(const std::string& last_error) {
  return "NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:93, unhandled cuda error (run "
         "with "
         "NCCL_DEBUG=INFO for details), NCCL version 2.28.9\nncclUnhandledCudaError: Call to CUDA function "
         "failed.\nLast error:\n" +
         last_error + torch_backtrace;
}

/// What its watchdog thread throws.
inline std::string classic_watchdog_error(const std::string& inner) {
  return "[PG ID 0 PG GUID  Rank 0] Process group watchdog thread terminated with exception: " + inner +
         torch_backtrace + torch_backtrace;
}

inline std::string classic_remote_error(const std::string& last_error) {
  return classic_watchdog_error(
      "NCCL error: remote process exited or there was a network error, NCCL version 2.28.9\nncclRemoteError: "
      "A "
      "call failed possibly due to a network error or a remote process exiting prematurely.\nLast error:\n" +
      last_error);
}

inline const std::string classic_timeout = classic_watchdog_error(
    "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=41, OpType=ALLREDUCE, "
    "NumelIn=272474, NumelOut=272474, Timeout(ms)=65000) ran for 65012 milliseconds before timing out.");

/// What the rewritten group throws from a call.
inline std::string rewritten_error(const std::string& last_error) {
  return "NCCL AllReduce failed: unhandled system error (run with NCCL_DEBUG=INFO for details) \nNCCL Last "
         "Error: " +
         last_error;
}

}  // namespace lockstep
