#!/usr/bin/env bash
# Builds the image with the Python and library versions of the active environment, because a
# worker must have the driver's.
# Usage: build-image.sh TAG [options of docker build]
set -euo pipefail
tag=${1:?tag of the image}
root=$(dirname "$0")/..

python_version=$(python -c 'import sys; print("{}.{}".format(*sys.version_info))')
requirements=$(python -c '
from importlib.metadata import version
from sbou_dist.engine.clusters.version_check import CHECKED_LIBRARIES
print(*(f"{name}=={version(name)}" for name in CHECKED_LIBRARIES))')

docker build --file "$root/deploy/Dockerfile" --tag "$tag" "${@:2}" \
    --build-arg "PYTHON_VERSION=$python_version" --build-arg "REQUIREMENTS=$requirements" "$root"
