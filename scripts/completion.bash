# shellcheck shell=bash
# Completion for Lockstep's programs, read from their --help. In zsh, run bashcompinit first.

_lockstep() {
  local program=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words="" command=()
  [[ ${program##*/} == analyzer && $COMP_CWORD -gt 1 ]] && command=("${COMP_WORDS[1]}")
  case ${program##*/}:$COMP_CWORD:$previous:$current in
    *:-*:-*| *:*:*:-*) words=$("$program" "${command[@]}" --help 2>/dev/null | grep -oE '^ +--[a-z-]+') ;;
    analyzer:1:*) words=$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p') ;;
    *:--format:*) words="table markdown csv json" && [[ ${command[*]} == plot ]] && words="png svg" ;;
    *:--sharding:*) words="none optimizer full" ;;
    *:--by:*) words="rank kernel" && [[ ${command[*]} == diagnose ]] && words="incident part" ;;
    *:--list:*) words="models backends devices aggregations configs" ;;
    *:--to:*) words="dawnbench-run dawnbench-entry fairchem mllog" ;;
    *:--config:*) words="$(harness --list configs --format csv 2>/dev/null | sed '1d; s/,.*//')" ;;
    *:--set:* | *:--vary:*)
      words=$(harness --config resnet.yaml --print-config 2>/dev/null |
        awk -F: '/^[a-z]+:$/ { section = $1 "."; next } { sub(/^ +/, ""); print section $1 }')
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _lockstep harness analyzer lockstep-sweep lockstep-ab lockstep-check
