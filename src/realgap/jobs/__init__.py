"""Run many jobs, in local processes or on a Dask cluster, and keep those that finish."""

from realgap.jobs.executor import Done, JobsFailed, run_jobs
from realgap.jobs.job import Job

__all__ = ["Done", "Job", "JobsFailed", "run_jobs"]
