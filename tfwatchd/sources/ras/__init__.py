"""NCCL's RAS, a server inside each rank that reports on all of the job's."""
