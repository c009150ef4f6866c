# shellcheck shell=bash
# Messages and checked downloads, shared by the scripts.

say() { printf '%s\n' "$*" >&2; }

# fail STATUS MESSAGE
fail() {
  local status=$1
  shift
  say "error: $*"
  exit "$status"
}

# download_checked URL FILE SHA256 [BYTES]
# FILE appears only when it is what was asked for, so an error page is never kept.
download_checked() {
  local url=$1 file=$2 sha256=$3 bytes=${4:-} partial="$2.partial.$$" problem="" size
  mkdir -p -- "$(dirname -- "$file")" || fail 1 "cannot create the folder of $file"
  if command -v curl >/dev/null; then
    curl --fail --location --silent --show-error --retry 2 --output "$partial" -- "$url" ||
      problem="the download failed"
  elif command -v wget >/dev/null; then
    wget --no-verbose --tries 3 --output-document "$partial" -- "$url" || problem="the download failed"
  else
    fail 1 "neither curl nor wget is installed; install one, or save $url as $file"
  fi
  if [[ -z $problem ]] && ! has_sha256 "$partial" "$sha256"; then
    size=$(wc -c <"$partial")
    if head -c 512 -- "$partial" | grep -aqiE '<(!doctype|html)'; then
      problem="the server sent a web page instead of the file (a proxy or a login page?)"
    elif [[ -n $bytes && $size != "$bytes" ]]; then
      problem="got $size bytes, expected $bytes"
    else
      problem="its SHA-256 is not $sha256"
    fi
  fi
  if [[ -n $problem ]]; then
    rm -f -- "$partial"
    fail 1 "$url: $problem. Nothing was kept."
  fi
  mv -- "$partial" "$file"
}

# has_sha256 FILE SHA256
has_sha256() { [[ $(sha256sum <"$1") == "$2 "* ]]; }
