// The sentences about one cluster. Each file beside this one words a part of its check.

#pragma once

#include "analyzer/analysis/acceptance/acceptance.hpp"

namespace lockstep {

struct Remarks {
  Names reasons = {};   ///< Clauses of the verdict, on why the cluster fails.
  Names causes = {};    ///< Sentences on what is at fault, and what to check.
  Names details = {};   ///< Further sentences, which may be long lists.
  Names gaps = {};      ///< Clauses on what keeps the cluster from passing.
  Names left_out = {};  ///< Clauses on what was not tested, and did not have to be.
};

void remark_on_attendance(const ClusterCheck& check, Remarks& remarks);
void remark_on_links(const ClusterCheck& check, Remarks& remarks);
void remark_on_workers(const ClusterCheck& check, Remarks& remarks);
void remark_on_inventory(const ClusterCheck& check, Remarks& remarks);
void remark_on_coverage(const ClusterCheck& check, Remarks& remarks);

/// "a; b; c", which ends in "and 9 more" where the list would be too long for a sentence.
std::string first_few(Names items, std::size_t most = 12);

/// "host0, host1", or a list of Slurm's for more than three. A long one is cut short.
std::string hosts_text(const Names& hosts);

/// "bf16 product", "all_reduce within a host".
std::string test_name(const Figure& figure);
std::string unit_of(Figure::Test test);

/// What the rate of a log's link is the rate of: "all_reduce, all cards of a host". Empty for our own trials.
std::string link_measure(const MeasuredLink& link);

/// Where Expectation::expected() comes from.
std::string expected_by(const Expectation& expectation, std::string_view rating);
std::string rating_of(Figure::Test test);

struct PropertyNames {
  const char* column;
  const char* words;
};
PropertyNames names_of(Property property);

}  // namespace lockstep
