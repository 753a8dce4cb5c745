#!/usr/bin/env bash
# Open MPI, a compiler, actionlint, Chromium, CPU torch and Python 3.14 and 3.15.
source "$(dirname "$0")/common.bash"

torch=torch==2.13.0

# Through pip, whose settings may point at a CPU build; the default one brings gigabytes of CUDA.
fetch_torch() {
  compgen -G "$home/wheels/${torch/==/-}*" >/dev/null ||
    timeout 1800 python3 -m pip download --quiet --no-deps --dest "$home/wheels" "$torch"
}

if [[ $1 == start ]]; then
  install_packages openmpi-bin gcc git $(command -v chromium >/dev/null || echo chromium)
  install_from_conda_forge actionlint actionlint
  install_from_conda_forge python3.14 python=3.14
  install_from_conda_forge python3.15 python=3.15
  fetch_torch
  provide STAGES_TEST_WHEELS "$home/wheels"
fi
