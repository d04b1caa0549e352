#!/bin/sh
# Installs the last commit in each way, with the oldest and the newest dependencies, and runs smoke.py on it.
# Usage: matrix.sh [ROW ...]. Needs uv on the PATH, which finds or fetches the interpreters.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" source
uv build --quiet --out-dir dist source
# Only what a file of requirements names counts as direct.
oldest="--resolution lowest-direct --requirements source/setup.py"
extras="--extra c4 --extra parquet --extra plot --extra serve --extra xlsx"

# row PYTHON CHECKS INSTALL_ARGUMENT ...
row() {
  uv venv --quiet --clear --python "$1" env
  checks=$2
  shift 2
  uv pip install --quiet --python env "$@"
  uv pip freeze --quiet --python env | xargs
  env/bin/python source/tests/install/smoke.py $checks
}

rows="oldest oldest-extras newest newest-extras litert"
[ $# -gt 0 ] || set -- $rows
for name; do
  echo "== $name"
  case $name in
    oldest) row 3.11 core $oldest dist/*.whl ;;
    oldest-extras) row 3.11 "core extras" $oldest $extras dist/*.tar.gz ;;
    newest) row 3.13 core "git+file://$work/source" ;;
    newest-extras) row 3.13 "core extras" --requirements source/setup.py $extras dist/*.whl ;;
    litert)  # A server without TensorFlow, as in docs/serving.md, runs what a whole install exports.
      uv venv --quiet --python 3.13 server
      uv pip install --quiet --python server --no-deps dist/*.whl
      uv pip install --quiet --python server ai-edge-litert sentencepiece==0.2.1 tqdm
      (export SERVER_SCRIPTS="$work/server/bin" && row 3.13 litert dist/*.whl) ;;
    *) echo "$name is no row. There are: $rows." >&2 && exit 2 ;;
  esac
done
