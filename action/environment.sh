#!/usr/bin/env bash
# Makes perfdoctor's own environment from a Python and in a folder, and prints the path of its interpreter.
set -euo pipefail
host=$1
venv=$2
libraries="$(dirname "$host")/../lib"

if [ "$(uname)" != Linux ] || ! compgen -G "$libraries/libpython3*.so*" >/dev/null; then
  "$host" -m venv "$venv"
  if [ -d "$venv/Scripts" ]; then echo "$venv/Scripts/python"; else echo "$venv/bin/python"; fi
  exit
fi

# setup-python's builds find their library only on GitHub's own runners, or through LD_LIBRARY_PATH. The engines must
# not inherit that, so the interpreter gets it from a script in its place, and sitecustomize.py takes it away again.
LD_LIBRARY_PATH=$libraries "$host" -m venv "$venv"
python="$venv/bin/python"
rm "$python"
cat >"$python" <<EOF
#!$BASH
export PERFDOCTOR_JOB_LIBRARY_PATH="\${LD_LIBRARY_PATH-}"
export LD_LIBRARY_PATH=$(printf %q "$libraries")"\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
exec -a "\$0" $(printf %q "$host") "\$@"
EOF
chmod +x "$python"
cp "$(dirname "$0")/sitecustomize.py" "$venv"/lib/python3*/site-packages/
echo "$python"
