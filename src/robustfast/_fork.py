"""Detection of a fork that preceded the import. It must run before the kernels load OpenMP."""

from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.


def _has_inherited_openmp() -> bool:
    if not (stat_path := Path("/proc/self/stat")).exists():
        return False
    # The flags are the seventh field after the command name, which may contain spaces.
    flags = int(stat_path.read_bytes().rpartition(b")")[2].split()[6])
    is_fork = bool(flags & _FORKED_WITHOUT_EXEC)
    return is_fork and b"/libgomp.so" in Path("/proc/self/maps").read_bytes()


#: Whether GNU OpenMP may still count on workers that ran in the parent, as after a torch operation.
HAS_INHERITED_OPENMP = _has_inherited_openmp()
