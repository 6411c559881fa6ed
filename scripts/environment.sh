# Sourced by run and test. `set_up FILE` leaves .venv with that file's pins and this checkout installed.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

find_python() {
  for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  echo "skein-proxy needs Python 3.11 or later. Install it, or name it with PYTHON=." >&2
  return 1
}

set_up() {
  local pins=$root/requirements/$1.txt stamp=$venv/.installed-$1 python wanted
  wanted=$({ echo "$root"; cat "$pins" "$root/pyproject.toml"; } | cksum)
  [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
  echo "Installing the $1 requirements into .venv ..." >&2
  if [ ! -x "$venv/bin/pip" ]; then
    python=$(find_python)
    "$python" -m venv "$venv"
  fi
  "$venv/bin/python" -m pip install --quiet --requirement "$pins" >&2
  "$venv/bin/python" -m pip install --quiet --no-deps --editable "$root" >&2
  echo "$wanted" >"$stamp"
}
