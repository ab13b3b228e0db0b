# shellcheck shell=bash

JOBS_PYTHON=$CACHE/jobs-python

command_usage() {
  cat <<'USAGE'
Usage: ./run jobs [--module] [OPTION...]

Runs real programs on two mounts of a throw-away cluster, checks their results, and prints each job's time beside that
of `weed mount`. Options go to pytest:  ./run jobs -k postgresql

Some jobs need root. Those with PyTorch or pyarrow need micromamba, mamba or conda, with which they are installed from
conda-forge into the cache folder. Debian starts PostgreSQL and Samba as services when it installs them; the jobs start
their own, so `sudo systemctl disable --now postgresql smbd nmbd` is safe.

  --module       smaller jobs on the kernel module, in a guest. SWVFS_KMOD names a seaweedvfs.ko for its Linux 6.12
  SW_JOBS_FLAGS  more flags for our daemons, such as --consistency=relaxed
  PJDFSTEST      a built checkout of pjdfstest, to run that too
  XFSTESTS       a built checkout of xfstests, to run its generic quick group too
USAGE
}

ensure_jobs_python() {
  local client
  [[ ! -x $JOBS_PYTHON/bin/python ]] && client=$(conda_client) || return 0
  step "Installing conda-forge's PyTorch and pyarrow into $JOBS_PYTHON" "$client" create --yes --prefix "$JOBS_PYTHON" \
    --override-channels --channel conda-forge python=3.12 pytorch-cpu safetensors pyarrow numpy filelock && return
  rm -rf "$JOBS_PYTHON"
  die "cannot install them; the reasons are above"
}

command_main() {
  local where=() groups=(build mount test jobs)
  if [[ ${1:-} == --module ]]; then
    shift
    [[ -f ${SWVFS_KMOD:-} ]] || die "--module needs SWVFS_KMOD to name a seaweedvfs.ko; see docs/kernel-module.md"
    groups+=(guest)
    where=(scripts/guest --seconds 7200)
  fi
  ensure_packages "${groups[@]}"
  ensure_weed
  ensure_jobs_python
  build_programs
  build mount.seaweedvfs
  run_child env "SW_JOBS_PYTHON=$JOBS_PYTHON/bin/python" "${where[@]}" scripts/python -m pytest tests/jobs --verbose "$@"
}
