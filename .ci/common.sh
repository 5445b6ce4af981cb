# What the scripts beside this one share.
# shellcheck shell=sh

tools=${XDG_CACHE_HOME:-$HOME/.cache}/kdelay-tools

has() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

quietly() {
    output=$("$@" 2>&1) || { printf '%s\n' "$output" >&2; exit 1; }
}

apt_install() {
    quietly as_root apt-get update
    quietly as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends "$@"
}

# Usage: pip_install NAME REQUIREMENTS_FILE...
# The list is saved last, so an interrupted installation is done again.
pip_install() {
    environment=$tools/$1
    shift
    wanted=$(cat "$@")
    [ "$wanted" != "$(cat "$environment/requirements.txt" 2>/dev/null)" ] || return 0
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    quietly python3 -m venv --clear "$environment"
    # shellcheck disable=SC2086 # one word per package
    quietly "$environment/bin/pip" install $wanted
    echo "$wanted" >"$environment/requirements.txt"
}

# Usage: npm_install NAME DIRECTORY_WITH_A_LOCK_FILE
npm_install() {
    ! cmp -s "$2/package-lock.json" "$tools/$1/installed.json" || return 0
    mkdir -p "$tools/$1"
    cp "$2/package.json" "$2/package-lock.json" "$tools/$1/"
    quietly npm ci --ignore-scripts --prefix "$tools/$1"
    cp "$2/package-lock.json" "$tools/$1/installed.json"
}
