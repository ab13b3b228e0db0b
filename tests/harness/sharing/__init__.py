"""A random workload on names that several hosts share, and the check that it was linearizable."""

from .checker import is_linearizable, shrink
from .history import Call, File, Round, Tree
from .workload import Report, run_workload, survey_filer

__all__ = ["Call", "File", "Report", "Round", "Tree", "is_linearizable", "run_workload", "shrink",
           "survey_filer"]
