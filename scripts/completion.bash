# shellcheck shell=bash
# Completion for Lockstep's programs, read from their --help. In zsh, run bashcompinit first.

_lockstep() {
  local program=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words="" command=()
  [[ ${program##*/} == analyzer && $COMP_CWORD -gt 1 ]] && command=("${COMP_WORDS[1]}")
  case ${program##*/}:$COMP_CWORD:$previous:$current in
    *:-*:-*| *:*:*:-*) words=$("$program" "${command[@]}" --help 2>/dev/null | grep -oE '^ +--[a-z-]+') ;;
    analyzer:1:*) words=$("$program" --help | sed -n '/^Options:/q; s/^  \([a-z][a-z]*\) .*/\1/p') ;;
    *:--format:*) words="table markdown csv json" && [[ ${command[*]} == plot ]] && words="png svg" ;;
    *:--sharding:*) words="none optimizer full" ;;
    *:--by:*)
      case ${command[*]} in
        diagnose) words="incident part" ;;
        links) words="pair figure host" ;;
        *) words="rank kernel" ;;
      esac
      ;;
    *:--list:*) words="models backends devices aggregations configs keys" ;;
    *:--to:*) words="dawnbench-run dawnbench-entry fairchem mllog" ;;
    *:--config:*) words="$(harness --list configs --format csv 2>/dev/null | sed '1d; s/,.*//')" ;;
    *:--set:* | *:--vary:*) words=$(harness --list keys --format csv 2>/dev/null | sed '1d; s/,.*//') ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _lockstep harness analyzer lockstep-sweep lockstep-ab lockstep-check
